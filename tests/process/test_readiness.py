from nori_bus.process.readiness import Announcements, announce
from tests.support.bus import eventually


def test_only_the_child_that_holds_the_secret_is_heard(monkeypatch):
    announce("ready")  # nobody is waiting
    parent = Announcements()
    ((name, value),) = parent.variables.items()
    for spoiled in (value + "0", "not a port:secret", "99999:secret"):
        monkeypatch.setenv(name, spoiled)
        announce("failed")
    monkeypatch.setenv(name, value)
    announce("listening", "tcp://[::1]:7450")
    announce("ready")
    eventually(lambda: "ready" in parent.heard())
    parent.close()
    assert parent.heard() == {"listening": "tcp://[::1]:7450", "ready": ""}
