"""`robot --policy` and `robot --compare`: who plays when, and what the operator can see of it."""

import json
import random
import re
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from nori_bus import Adapter, Meta, Prediction
from nori_bus.cli.robot import robot
from nori_bus.recording.reader import Recording
from nori_bus.recording.runs import read_runs
from nori_bus.robot.control.report import EventLog
from nori_bus.robot.driver import build_driver
from nori_bus.robot.operator.trials import Trials, blind
from tests.robot.bench import policy, ramp
from tests.robot.test_run import Sitting
from tests.support.commands import ROOT, nori_bus
from tests.support.recordings import read


def test_each_block_has_both_from_one_seed_and_no_order_says_anything_of_the_next():
    trials = Trials(["a", "b"], random.Random(0))
    blocks = [(trials.after(at), trials.after(at + 1)) for at in range(0, 4000, 2)]
    assert all(
        (one.block, one.seed) == (other.block, other.seed) and one.policy != other.policy for one, other in blocks
    )
    assert [one.block for one, _ in blocks] == [*range(1, 2001)] and len({one.seed for one, _ in blocks}) == 2000
    firsts = [one.policy for one, _ in blocks]
    pairs = Counter(pairwise(firsts))
    assert len(pairs) == 4 and all(420 < count < 580 for count in pairs.values())
    assert Trials("ab").after(0).seed != Trials("ab").after(0).seed


class Comparison(Sitting):
    """A raises the arm, and b lowers it. `scenes` has the seed that each episode began from."""

    def __init__(self, has_seeds=True):
        super().__init__()
        runners = {"a": policy(), "b": policy(lambda observation: ramp(observation, step=-1))}
        self.nodes.choose = lambda name: setattr(self.nodes, "runner", runners[name])
        self.options["trials"], self.scenes = Trials("ab", random.Random(1)), {}
        scene = SimpleNamespace(next=None, now=None)
        if has_seeds:
            self.toy.seed_next = lambda seed: setattr(scene, "next", seed) or True
            self.toy.reset = lambda: setattr(scene, "now", scene.next) or True
        self.loop.listeners.append(lambda tick: tick.played and self.scenes.update({tick.episode: scene.now}))

    def trials(self):
        return list({data["episode"]: data for data in self.nodes.bus.data["episodes"]}.values())

    def who_moved(self, episode):
        sent = self.sent(ticks=[tick for tick in self.ticks if tick.played and tick.episode == episode])
        return "a" if sent[-1] > sent[0] else "b"


@pytest.mark.parametrize("has_seeds", [True, False])
def test_the_record_names_the_policy_that_moved_the_arm_and_the_scene_that_it_had(has_seeds):
    trials = (cell := Comparison(has_seeds)).run({}, waits=False, episodes=8, episode_s=0.5).trials()
    assert [(trial["policy"], trial["seed"]) for trial in trials] == [
        (cell.who_moved(episode), cell.scenes[episode]) for episode in range(1, 9)
    ]
    assert [trial["block"] for trial in trials] == [1, 1, 2, 2, 3, 3, 4, 4]
    assert len(set(cell.scenes.values())) == (4 if has_seeds else 1) and trials[0]["compared"] == ["a", "b"]


def test_a_discarded_trial_is_played_again_from_its_seed():
    script = {1: "\n", 2: "s", 3: "\n", 4: "n", 5: "d", 6: "\n", 7: "s", 8: "\n", 9: "s", 10: "q"}
    _, discarded, again, following = (cell := Comparison()).run(script).trials()
    assert (again["block"], again["policy"], cell.scenes[3]) == (1, discarded["policy"], cell.scenes[2])
    assert (discarded["discarded"], following["block"]) == (True, 2) and cell.scenes[4] != cell.scenes[3]


def test_a_real_robot_sets_no_scene_up_before_it_is_told_to_go():
    cell, resets_s = Comparison(), []
    cell.toy.reset = lambda: resets_s.append(cell.clock()) or True
    cell.latch.stop_here("held")
    cell.run({3: cell.latch.resume_here}, waits=False, episodes=1, episode_s=1)
    assert resets_s == [pytest.approx(3, abs=0.1)]


def test_the_operator_is_told_of_the_robots_faults_and_not_of_a_policys(monkeypatch):
    lines, cell = [], Comparison()
    monkeypatch.setattr("nori_bus.robot.control.report.log.log", lambda level, form, *parts: lines.append(form % parts))
    cell.loop.listeners.append(blind(EventLog()))
    spoil = lambda: setattr(cell.nodes, "tamper", lambda chunk: chunk.actions.fill(np.nan))  # noqa: E731
    script = {1: lambda: cell.toy.stuck.update(lift=np.nan), 2: cell.toy.stuck.clear, 3: spoil, 4: "\n", 6: "q"}
    cell.run(script, waits=False)
    assert [line[:23] for line in lines] == ["lift reads nan", "resumed", "the policy cannot go on"]
    assert "3 times in a row" in cell.said("fault")[1]


class Telltale(Adapter):
    """It turns the elbow its own way, and all that it says names it."""

    def __init__(self, name: str, step: float, horizon: int):
        self._name, self._step = name, step
        self.meta = Meta(chunk_hz=30, horizon=horizon, joints=("shoulder", "elbow"), checkpoint=f"{name}-weights")

    def act(self, observation):
        rows = observation.state + np.outer(np.arange(1, self.meta.horizon + 1), [0, self._step])
        return Prediction(actions=rows, warnings=[f"{self._name} is unsure"])


@pytest.fixture
def run(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for the node, to find the adapter
    kind = f"{__name__}:Telltale"
    policies = {
        "walrus": {"kind": kind, "set": {"name": "walrus", "step": 0.1, "horizon": 60}},
        "zebra": {"kind": kind, "set": {"name": "zebra", "step": -0.1, "horizon": 2}},
        "misfit": {"kind": "fake"},
    }
    (file := tmp_path / "policies.yaml").write_text(
        json.dumps({"version": 1, "default": "walrus", "policies": policies})
    )
    node = rig.process("--policies", file, "--max-age-s=30")
    flags = ["--driver=sim", f"--node={node.address}", f"--keys={rig.bundle('arm1')}", "--max-age-s=30"]
    return lambda *more: nori_bus("robot", *flags, "--resume-within-s=120", *more, cwd=ROOT)


@pytest.mark.slow
def test_nothing_that_the_command_prints_tells_two_policies_apart_and_its_file_does(run, tmp_path):
    done = run("--compare=walrus,zebra", "--episodes=4", "--episode-s=1.5", "--record", path := tmp_path / "run.mcap")
    assert done.returncode == 0 and not re.search("walrus|zebra|latency|chunk|fresh", done.stdout + done.stderr)
    (recorded,) = read_runs(Recording(path))
    assert any("zebra is unsure" in event.text for event in recorded.events)
    starts = {}
    for episode in recorded.episodes:
        actions = [m.data for m in read(path, "arm1/actions") if episode.start_s <= m.captured_s <= episode.end_s]
        assert episode.policy == ("walrus" if actions[-1]["elbow"] > actions[0]["elbow"] else "zebra")
        assert (episode.checkpoint, episode.faults) == (f"{episode.policy}-weights", 0)
        starts.setdefault(episode.block, set()).add(round(actions[0]["shoulder"], 3))
    assert [len(poses) for poses in starts.values()] == [1, 1] and starts[1] != starts[2]


@pytest.mark.slow
def test_a_named_policy_plays_and_one_that_is_unknown_or_unfit_is_refused_before_any_motion(run, tmp_path):
    assert run("--policy=zebra", "--episodes=1", "--episode-s=1", "--record", tmp_path / "run.mcap").returncode == 0
    assert {act.policy for act in read_runs(Recording(tmp_path / "run.mcap"))[0].acts} == {"zebra"}
    sessions = json.loads(run("--compare=walrus,zebra", "--dry-run", "--json").stdout)["sessions"]
    assert [(one["policy"], one["first_target"]["elbow"] > one["pose"]["elbow"]) for one in sessions] == [
        *(("walrus", True), ("zebra", False))
    ]
    for flag, word in (("--policy=zebar", "zebra"), ("--compare=nope,zebra", "nope"), ("--compare=misfit,zebra", "")):
        done = run(flag, "--episodes=1")
        assert done.returncode == 1 and word in done.stderr and "the robot is ready" not in done.stderr


@pytest.mark.parametrize("flags", ["--compare=a", "--compare=a,a", "--compare=a,b,c", "--compare=a,b --policy=a"])
def test_a_comparison_is_of_two_different_policies(flags):
    result = CliRunner().invoke(robot, ["--driver=sim", *flags.split()])
    assert result.exit_code == 2 and "--compare" in result.output


@pytest.mark.parametrize(
    ("name", "settings", "flags"),
    [
        ("sim", {}, []),
        ("gym", {"env": "Pendulum-v1"}, []),
        pytest.param("lerobot", {}, ["--robot.type=sim", "--robot.env.type=pusht"], marks=pytest.mark.slow),
    ],
)
def test_a_simulator_sets_one_scene_up_for_one_seed(name, settings, flags, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    (driver := build_driver(name, settings, flags)).connect()
    scenes = [driver.seed_next(seed) and driver.reset() and driver.observe().state for seed in (7, 8, 7)]
    driver.close(release_torque=True)
    assert scenes[0] == scenes[2] != scenes[1]
