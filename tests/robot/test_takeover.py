"""A person takes over: the real loop and keys on an injected clock, judged from what the driver and the leader got."""

import itertools
import math
import random
import threading
import time

import numpy as np
import pytest
from msgspec.structs import replace

from nori_bus import Teleoperator
from nori_bus.robot.takeover.device import Device, connected
from nori_bus.robot.takeover.jog import Jog
from nori_bus.robot.takeover.source import Takeover
from nori_bus.wire.messages import Stop
from tests.robot import test_end_effector as cylindrical
from tests.robot.bench import JOINTS, policy, profile_for, ramp
from tests.robot.test_actions import Stepper, steady, toy
from tests.robot.test_run import Sitting
from tests.support.bus import eventually, refused

TOP_STEP, SLOW_STEP = 300 / 30 + 1e-6, 60 / 30 + 1e-6  # a tick's, in the bench's profile


class Hand(Teleoperator):
    joints = tuple(f"{joint}.pos" for joint in JOINTS)

    def __init__(self, lift=-100.0, is_actuated=False):
        self.pose, self.is_actuated = {"lift.pos": lift, "gripper.pos": 0.0}, is_actuated
        self.is_down, self.log = False, []

    def read(self, robot):
        return self.pose

    def is_pressed(self, robot):
        return self.is_down

    def move_to(self, pose):
        self.pose = dict(pose)
        self.log.append((self.clock(), pose["lift.pos"]))

    def release(self):
        self.log.append((self.clock(), None))


class Cell(Sitting):
    def __init__(self, teleoperator=None, **options):
        super().__init__(**options)
        self.hand = teleoperator or Hand()
        self.hand.clock = self.clock
        self.hand.connect(self.toy)
        device = Device(self.hand, self.toy, self.loop.limits, self.clock)
        self.options["takeover"] = Takeover(device, self.policy, self.loop.limits)
        self.loop.listeners.append(lambda tick: device.step())

    def run(self, script, **limits):
        return super().run(script, waits=False, **limits)

    def put(self, lift):
        return lambda: self.hand.pose.update({"lift.pos": lift})

    def between(self, start_s, end_s):
        return [tick for tick in self.ticks if start_s <= tick.now_s <= end_s]

    def steps(self, start_s, end_s):
        return np.abs(np.diff(self.sent(ticks=self.between(start_s, end_s))))

    def drivers(self):
        said = ((motion["motion"], motion["by"]) for motion in self.nodes.bus.data["motion"])
        return [f"{motion}/{by}" for (motion, by), _ in itertools.groupby(said)]


def test_one_key_pauses_takes_over_and_hands_back_and_each_tick_says_who_drove():
    cell = Cell()
    cell.run({1: " ", 2: " ", 6: cell.put(-80), 7: " ", 8: "s", 9: "q"})
    assert cell.drivers()[1:7] == [
        *("playing/policy", "holding/none", "returning/human", "playing/human", "holding/none", "playing/policy")
    ]
    assert not cell.steps(1.1, 2).any() and cell.steps(2, 4).max() <= SLOW_STEP < cell.steps(6, 7).max() <= TOP_STEP
    assert (cell.at(5.9).sent["lift"], cell.at(6.9).sent["lift"]) == (-100, -80)
    assert [len(cell.said(kind)) for kind in ("pause", "takeover", "handback")] == [1, 1, 1]
    (episode,) = cell.nodes.bus.data["episodes"]
    assert (episode["takeovers"], episode["duration_s"]) == (1, pytest.approx(7, abs=0.1))  # without the pause


def test_the_policy_goes_on_from_a_fresh_observation_and_never_from_a_chunk_of_before():
    cell = Cell()
    cell.latency_s = 0.9
    cell.run({0.5: " ", 1.3: " ", 4: " ", 6: "q"})  # the first chunk comes during the takeover
    assert not any(tick.calls or tick.played for tick in cell.between(0.6, 4))
    assert next(call for tick in cell.between(4, 6) for call in tick.calls).reset_first
    assert cell.played()[0] == pytest.approx(-100, abs=1.1)


def test_an_actuated_leader_comes_slowly_to_the_robot_and_only_then_goes_limp():
    cell = Cell(Hand(is_actuated=True)).run({1: " ", 1.8: " ", 6: " ", 7: "q"})
    *moves, (released_s, last) = cell.hand.log
    poses = [lift for _, lift in moves]
    assert (poses[0], poses[-1], last) == (-100, pytest.approx(cell.at(1.5).sent["lift"]), None)
    assert np.abs(np.diff(poses)).max() <= SLOW_STEP and released_s > 3
    assert cell.steps(1.1, 6).max() < 1e-5 and cell.at(released_s + 0.1).by == "human" != cell.at(released_s - 0.1).by


def test_a_stop_holds_the_robot_at_the_next_tick_and_a_resume_only_pauses():
    cell = Cell(Hand(lift=30))
    stop = lambda: setattr(cell.latch, "stop", Stop(id="1", by="ada"))  # noqa: E731
    cell.run({1: " ", 2: " ", 3: cell.put(55), 3.09: stop, 4: " ", 5: cell.latch.resume_here, 7: " ", 9: "q"})
    stopped = next(tick for tick in cell.ticks if tick.has("stop"))
    before = cell.ticks[cell.ticks.index(stopped) - 1]
    assert 30 < before.sent["lift"] < 55 and set(cell.sent(ticks=cell.between(stopped.now_s, 7))) == {
        before.sent["lift"]
    }
    assert cell.at(8.9).sent["lift"] == 55 and cell.steps(7, 7.2).max() <= SLOW_STEP


def test_a_stop_holds_a_leader_on_its_way_too():
    cell = Cell(Hand(is_actuated=True)).run({1: " ", 1.5: "x", 4: "\n", 7: "q"})
    assert not [entry for entry in cell.hand.log if 1.6 < entry[0] < 4]
    assert np.abs(np.diff([lift for _, lift in cell.hand.log[:-1]])).max() <= 1.5 * SLOW_STEP
    assert cell.hand.log[-1][1] is None


@pytest.mark.parametrize("trouble", [None, {"lift.pos": math.nan, "gripper.pos": 0}, {"gripper.pos": 0}, "words", 5])
def test_a_teleoperator_that_is_silent_or_talks_nonsense_is_a_hold_and_is_then_approached_slowly(trouble):
    cell, later = Cell(Hand(lift=30)), {"lift.pos": 55, "gripper.pos": 0}
    breaks, mends = (lambda pose=pose: setattr(cell.hand, "pose", pose) for pose in (trouble, later))
    cell.run({1: " ", 2: " ", 3: breaks, 5: mends, 7: "q"})
    assert {(tick.motion, tick.by, tick.sent["lift"]) for tick in cell.between(3.35, 5)} == {("holding", "none", 30)}
    assert len(cell.said("glitch")) == 1 and "the teleoperator is silent" in cell.said("glitch")[0]
    assert cell.steps(5, 5.3).max() <= SLOW_STEP and cell.at(6.9).sent["lift"] == 55


def test_a_teleoperator_that_hangs_holds_up_nobody():
    cell, hand, is_free, is_stuck = Sitting(), Hand(), threading.Event(), threading.Event()
    hand.read = lambda robot: (is_stuck.set(), is_free.wait(100), hand.pose)[-1]
    device = Device(hand, cell.toy, cell.loop.limits, cell.clock)
    cell.options["takeover"] = Takeover(device, cell.policy, cell.loop.limits)
    with device.running(30):
        cell.run({1: " ", 1.5: lambda: is_stuck.wait(100) and "", 2: " ", 3: "s", 4: "q"}, waits=False)
        is_free.set()
        assert eventually(lambda: device.sample).asked_s < 2  # as old as the question, not as the answer
    assert "silent" in cell.said("glitch")[0] and "human" not in {tick.by for tick in cell.ticks}


def test_the_limits_hold_whatever_the_hand_does():
    cell, random_ = Cell(profile=profile_for(JOINTS, min=-50, max=50, max_acceleration=2000)), random.Random(0)
    flailing = {3 + at / 7: cell.put(random_.uniform(-90, 90)) for at in range(100)}
    cell.run({0.3: " ", 2: " ", **flailing, 18: cell.put(1e9), 21: "q"})
    sent = cell.sent(ticks=cell.between(0, 21))
    assert sent.min() >= -50 and sent.max() == 50 and cell.report.faults == 0
    assert np.abs(np.diff(sent)).max() <= TOP_STEP and np.abs(np.diff(sent, 2)).max() <= 2000 / 900 + 1e-6


def test_a_leader_that_leaps_is_followed_slowly():
    cell = Cell(Hand(lift=30))
    cell.run({1: " ", 2: " ", 3: cell.put(130), 4: "q"})
    assert 0 < cell.steps(3, 4).max() <= SLOW_STEP


def test_a_blocked_arm_is_a_fault_under_a_person_too():
    cell = Cell()
    cell.run({1: " ", 2: " ", 2.1: lambda: cell.toy.stuck.update(lift=25), 5: "q"})
    assert "lift is at 25" in cell.said("fault")[0] and cell.at(4.9).motion == "stopped"


@pytest.mark.parametrize("keys", [{2: " ", 3: " "}, {9: " ", 11: "\n", 12: " "}], ids=["at once", "after the fault"])
def test_it_works_with_the_node_dead(keys):
    cell = Cell()
    cell.run({1: lambda: setattr(cell.nodes, "runner", None), **keys, 30: "s", 31: "q"})
    assert (cell.at(29).by, cell.at(29).sent["lift"], cell.report.faults) == ("human", -100, len(keys) - 2)
    assert cell.outcomes[0].success is True


def test_whoever_hammers_on_the_key_or_holds_it_down_only_pauses():
    cell = Cell().run({1: " ", **{1.66 + at / 10: " " for at in range(30)}, 6: "q"})
    assert not cell.steps(1.1, 6).any() and not cell.said("takeover")


def test_p_ends_a_pause_with_no_takeover_and_is_a_stop_otherwise():
    cell = Cell().run({1: " ", 2: "p", 3: "p", 4: "q"})
    assert (cell.at(2.9).by, cell.said("takeover"), cell.at(3.5).motion) == ("policy", [], "stopped")


def test_a_pedal_counts_once_however_long_it_is_down_and_not_between_episodes():
    cell = Cell()
    down, up = (lambda value=value: setattr(cell.hand, "is_down", value) for value in (True, False))
    cell.run({1: down, 3: up, 4: down, 4.5: up, 5: "s", 6: down, 6.5: up, 7: "\n", 8: "q"})
    assert [cell.at(time_s).by for time_s in (0.9, 2.9, 4.4, 6.4, 7.9)] == ["policy", "none", "human", "none", "policy"]


def test_the_time_limit_does_not_cut_a_correction_short():
    cell = Cell().run({1: " ", 2: " ", 9: " "}, episodes=1, episode_s=2)
    assert cell.at(8.9).by == "human" and cell.at(9.3).by == "none"


def test_the_arrows_jog_one_joint_for_as_long_as_they_repeat_and_any_other_key_stops():
    held = {3 + at / 25: "\x1b[A" for at in range(25)}
    cell = Cell(Jog()).run({1: " ", 2: " ", **held, 5: "\x1b[C", 5.5: "\x1bOB", 6: "z", 7: "q"})
    start, up, end = (cell.at(time_s).sent for time_s in (2.9, 4.3, 5.9))
    assert up["lift"] - start["lift"] == pytest.approx(32, abs=2) and up["gripper"] == start["gripper"]
    assert end == {"lift": up["lift"], "gripper": pytest.approx(up["gripper"] - 3, abs=1.1)}
    assert cell.at(6.1).motion == "stopped"


def test_an_arrow_stops_the_policy():
    assert Cell(Jog()).run({1: "\x1b[A", 2: "q"}).at(1.1).motion == "stopped"


def test_a_jogged_wheel_turns_only_while_the_key_is_down():
    cell = Cell(Jog(), toy={"velocity_joints": ("lift",)}, profile=profile_for(JOINTS, min=-10, max=10))
    cell.nodes.runner = policy(lambda observation: 0 * ramp(observation))
    cell.run({1: " ", 2: " ", 3: "\x1b[B", 4: "q"})
    assert cell.sent().min() == pytest.approx(-1) and not cell.sent(ticks=cell.between(3.3, 4)).any()


@pytest.mark.parametrize(
    ("teleoperator", "robot", "words"),
    [
        ({"joints": ("delta_x", "lift")}, {}, ["drives delta_x,", "lift, gripper"]),
        ({"joints": ()}, {}, ["names no joints"]),
        ({"units": "radians"}, {"units": "degrees"}, ["radians", "degrees"]),
        ({"is_relative": True, "is_actuated": True}, {}, ["cannot be actuated"]),
    ],
)
def test_a_teleoperator_that_does_not_fit_is_refused_by_name(teleoperator, robot, words):
    cell, hand = Sitting(driver=toy(**robot)), Hand()
    vars(hand).update(teleoperator)
    with refused("bad_setting", *words):
        Device(hand, cell.toy, cell.loop.limits, time.monotonic)


def test_a_robot_that_takes_deltas_can_be_jogged_and_refuses_positions():
    options = {"driver": Stepper, "runner": steady(0.0, joints=JOINTS)}
    cell = Cell(Jog(), **options).run({1: " ", 2: " ", 3: "\x1b[A", 4: "q"})
    assert cell.sent().max() == pytest.approx(1) and not cell.sent(ticks=cell.between(3.3, 4)).any()
    assert cell.toy.pose["lift"] == pytest.approx(3 + 3, abs=1.1)
    with refused("bad_setting", "cannot drive lift, gripper", "takes changes", "--teleop jog"):
        Cell(**options)


def test_the_slow_approach_to_a_leader_may_not_leave_the_workspace():
    joints = cylindrical.JOINTS
    profile = replace(profile_for(joints), workspace=cylindrical.ABOVE_TABLE)
    arm = {"driver": cylindrical.Reacher, "toy": {"joints": joints, "pose": {"reach": 30.0, "lift": 20.0}}}
    cell = Cell(profile=profile, runner=steady(0.0, joints=joints), **arm).run({1: " ", 2: " ", 6: "q"})
    assert "outside the workspace" in cell.said("fault")[0] and cell.sent().min() > 0


def test_a_pedal_stops_the_way_back_to_the_start_as_a_key_does():
    cell = Cell()
    cell.run({3.3: lambda: setattr(cell.hand, "is_down", True), 5: "q"}, episode_s=3)
    assert (cell.at(3.2).motion, cell.at(3.5).motion) == ("returning", "stopped")


def test_one_that_fails_to_connect_is_named_and_closed():
    hand, closed = Hand(), []
    hand.connect, hand.close = lambda driver: 1 / 0, lambda: closed.append(True)
    with refused("bad_setting", "did not connect", "ZeroDivisionError"), connected(hand, None):
        pass
    assert closed
