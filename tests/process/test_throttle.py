from nori_bus.process.throttle import Throttle


def test_each_key_is_allowed_once_an_interval_however_often_it_asks():
    throttle = Throttle(10)
    assert [now_s for now_s in range(25) if throttle.allows(now_s)] == [0, 10, 20]
    assert throttle.allows(24, "another")
    assert not throttle.allows(33, "another")
