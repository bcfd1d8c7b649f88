"""Orders that a driver gives through `Controls` keep the rules of every other order."""

from concurrent.futures import ThreadPoolExecutor

from nori_bus import Controls, Driver, Stop
from nori_bus.robot.app import limits_for
from nori_bus.wire.messages import Orders
from tests.robot.bench import Bench
from tests.support.bus import eventually, refused


def attached():
    bench = Bench()
    bench.loop.listeners.append(controls := Controls(bench.latch))
    bench.play_until(lambda tick: tick.motion == "playing")
    return bench, controls


def test_a_stop_returns_once_the_driver_has_taken_a_hold():
    bench, controls = attached()
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(controls.stop, "the pendant's button", 60)
        eventually(lambda: bench.latch.stop)
        assert not stopping.done()
        bench.play(0.1)
        assert stopping.result() is True
    assert bench.toy.commands[-1][0] == "hold"
    status = controls.status()
    assert (status.motion, [stop.reason for stop in status.stops]) == ("stopped", ["the pendant's button"])


def test_a_stop_that_the_driver_does_not_take_is_not_acknowledged_and_stands():
    bench, controls = attached()
    bench.toy.hold = lambda targets: 1 / 0
    controls.stop("first", 0)
    bench.play(0.1)
    assert not controls.stop("second", 0.01) and bench.latch.stop
    assert "the motors may not be held" in controls.status().problem


def test_a_resume_ends_only_the_stops_that_its_giver_saw():
    bench, controls = attached()
    controls.stop("first", 0)
    seen = controls.status().stops
    bench.latch.apply(Orders(revision=1, stop=Stop(id="later", by="admin", reason="a hand")), is_new_task=False)
    assert not controls.resume(seen)
    assert {tick.motion for tick in bench.play(0.5)} == {"stopped"}
    assert [stop.reason for stop in controls.status().stops] == ["a hand"]
    assert controls.resume(controls.status().stops)
    bench.play_until(lambda tick: tick.motion == "playing")


def test_a_task_reaches_the_policy():
    bench, controls = attached()
    controls.set_task("fold the towel")
    bench.play(0.5)
    assert bench.calls()[-1].task == controls.status().task == "fold the towel"
    with refused("too_large", "65536"):
        controls.set_task("x" * 70_000)


def test_a_driver_may_give_its_profile_as_fields():
    driver = Driver()
    driver.joints = ("pan",)
    driver.profile = {"version": 2, "joints": {"pan": {"min": -1, "max": 2, "max_speed": 3}}}
    assert limits_for(driver, None).high.tolist() == [2]
    driver.profile = {"version": 2, "joints": {"pan": {"min": 2, "max": 1, "max_speed": 3}}}
    with refused("bad_setting", "pan", "the driver", "below max"):
        limits_for(driver, None)
