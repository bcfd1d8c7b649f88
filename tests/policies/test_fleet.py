"""Real robot processes through swaps and a killed worker, judged by their own recordings."""

import signal
from collections import defaultdict
from contextlib import suppress

import psutil
import pytest

from tests.support.bus import eventually
from tests.support.commands import Child
from tests.support.lab import has_ended
from tests.support.recordings import read

pytestmark = pytest.mark.slow

_PATIENT = ("--max-age-s=30", "--resume-within-s=60")  # a busy machine must not look like an outage
_BALLAST_BYTES = 50_000_000


def save(lab, name, elbow, **weights):
    """The elbow's target tells the checkpoints apart. A new chunk is due every 0.3 s, and lasts 10."""
    meta = {"horizon": 300, **weights.pop("meta", {})}
    lab.save(name, [40, elbow], meta=meta, **{"ballast_bytes": _BALLAST_BYTES, **weights})


class Robot:
    def __init__(self, lab, name, *flags):
        self.name, self._path, self._lab = name, lab.folder / f"{name}.mcap", lab
        bus = (f"--node={lab.node.address}", f"--keys={lab.rig.bundle(name)}")
        driver = ("--driver=sim", "--set=endless=true", "--replan-s=0.3", "--rate-hz=15")
        arguments = ["robot", *driver, *bus, *_PATIENT, f"--record={self._path}", *flags]
        self.child = lab.rig.enter_context(Child("nori-bus", *arguments))

    @property
    def statistics(self):
        return next((robot for robot in self._lab.admin.stats(60).robots if robot.robot == self.name), None)

    def plays(self, version, calls=3):
        """Waits until it has had some more chunks, the last of this version."""
        first = self.child.until(lambda: self.statistics).calls
        self.child.until(lambda: (now := self.statistics).version == version and now.calls >= first + calls)

    def end(self):
        """The elbows of each episode's chunks, and the kinds of event."""
        self.child.stop(signal.SIGINT)
        elbows, waiting, kinds = defaultdict(set), set(), set()
        for message in read(self._path):
            if message.topic.endswith("/chunks"):
                waiting.add(float(message.data["model"][0][1]))
            elif message.topic.endswith("/motion"):
                elbows[message.data["episode"]] |= waiting
                waiting = set()
            elif message.topic.endswith("/events"):
                kinds.add(message.data["kind"])
        return [each for each in elbows.values() if each], kinds


def has_one_worker(node):
    """If the node is killed, one shell ends that worker, and after a rollback another removes its copy of the model."""
    with suppress(psutil.NoSuchProcess):
        shells = [child.name() == "sh" for child in node.children()]
        return shells.count(False) == 1 and shells.count(True) <= 2


def memory_bytes(lab):
    node = psutil.Process(lab.node.process.pid)
    eventually(lambda: has_one_worker(node), 60)
    return sum(process.memory_info().rss for process in (node, *node.children()))


def test_four_robots_run_through_twenty_swaps_and_rollbacks_one_of_them_broken(lab):
    save(lab, "pick", 80)
    lab.declare(pick={})
    lab.serve_as_process()
    robots = [Robot(lab, f"arm{number}", f"--episode-s={1 + number / 4}") for number in range(4)]
    for robot in robots:
        robot.plays(1)
    served, memories, descriptors = {80}, [], []
    for step in range(20):
        if step == 9:
            save(lab, "pick", 170, meta={"horizon": 0})
        elif step % 3 != 2:
            save(lab, "pick", 81 + step, meta={"joints": ["shoulder", "elbow"], "chunk_hz": 30 - step % 2 * 10})
            served.add(81 + step)
        (change,) = lab.admin.rollback("pick") if step % 3 == 2 else lab.admin.reload()
        assert change.outcome == ("failed" if step == 9 else "restored" if step % 3 == 2 else "loaded")
        if step % 6 != 1:  # else the rollback comes while the old version is still held
            for robot in robots:
                robot.plays(change.version, calls=0)
            memories.append(memory_bytes(lab))
            descriptors.append(len(psutil.Process(lab.node.process.pid).open_files()))
    assert max(memories[-3:]) - min(memories[:3]) < _BALLAST_BYTES / 2, memories
    assert min(descriptors[-3:]) <= max(descriptors[:3]), descriptors  # the copies of checkpoints

    for robot in robots:
        assert robot.statistics.errors.keys() <= {"cancelled"}
        episodes, kinds = robot.end()
        assert not kinds & {"fault", "starved", "outage", "stop"}, kinds
        assert all(len(elbows) == 1 for elbows in episodes), episodes
        assert len(seen := set().union(*episodes)) >= 10 and seen <= served


def test_a_killed_worker_costs_the_other_policys_robots_no_tick_and_a_stop_is_acknowledged_meanwhile(lab):
    save(lab, "pick", 80, waits_for=(gate := lab.folder / "gate"))
    save(lab, "place", 90)
    lab.declare(pick={}, place={})
    gate.touch()
    lab.serve_as_process()
    picker, placer = Robot(lab, "picker"), Robot(lab, "placer", "--policy=place")
    picker.plays(1), placer.plays(1)

    gate.unlink()
    psutil.Process(pid := lab.pids("pick")[1]).kill()
    eventually(lambda: has_ended(pid) and lab.policy("pick").status == "loading")
    placer.plays(1, calls=10)
    assert lab.admin.stop("picker", timeout_s=30).acknowledged == ["picker"]
    assert lab.policy("pick").status == "loading"
    gate.touch()
    eventually(lambda: lab.policy("pick").status == "ready", 60)
    lab.admin.resume("picker", timeout_s=30)
    picker.plays(1)

    assert placer.statistics.errors == {}
    episodes, kinds = placer.end()
    assert episodes == [{90}] and not kinds & {"fault", "starved", "outage", "stop"}
    assert "fault" not in picker.end()[1]


def test_a_stop_or_a_task_keeps_the_version_and_a_misfit_is_refused_at_the_next_episode(lab):
    save(lab, "pick", 80)
    lab.declare(pick={})
    lab.serve_as_process()
    patient, brisk = Robot(lab, "patient"), Robot(lab, "brisk", "--episode-s=1")
    patient.plays(1), brisk.plays(1)
    save(lab, "pick", 90, meta={"joints": ["shoulder", "knee"]})
    lab.admin.reload()
    brisk.child.wait_for("the robot lacks knee")

    lab.admin.stop("patient", timeout_s=30)
    lab.admin.resume("patient", timeout_s=30)
    lab.admin.set_task("another", "patient", timeout_s=30)
    patient.plays(1)
    lab.admin.rollback("pick")
    lab.admin.resume("brisk", timeout_s=30)
    brisk.plays(1)
    assert patient.end() == ([{80}], {"stop", "resume", "task", "approach"})
    assert set().union(*brisk.end()[0]) == {80}
