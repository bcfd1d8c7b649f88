"""Where features meet: stops, poses, calibration and kinematics on robots that take deltas, velocities or angles."""

import math
import threading

import numpy as np
import pytest
from msgspec.structs import replace

from nori_bus import BusError, Reading
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.config.calibration import Calibration, Scale
from nori_bus.robot.config.profile import Workspace
from nori_bus.robot.takeover.jog import Jog
from tests.robot import test_end_effector as cylindrical
from tests.robot.bench import JOINTS, Bench, Toy, policy, profile_for
from tests.robot.test_actions import Stepper, X, bench, steady, toy
from tests.robot.test_run import Sitting
from tests.robot.test_takeover import SLOW_STEP, Cell, Hand
from tests.support.bus import eventually

# Resets and exits


def homing(sitting):
    """Its driver moves the robot in `reset`. The list has the tick before each."""
    before = []
    sitting.toy.reset = lambda: before.append(sitting.ticks[-1]) or True
    return before


def test_a_real_robot_is_reset_only_after_the_enter_that_resumes_it():
    before = homing(sitting := Sitting())
    sitting.run({1: "x", 2: "n", 4: "\n", 5: "q"}, waits=False)
    assert [(tick.motion, round(tick.now_s)) for tick in before] == [("holding", 4)]
    assert sitting.at(4.9).motion == "playing"


def test_a_stop_that_comes_as_an_episode_ends_keeps_a_real_robot_from_its_reset():
    before = homing(sitting := Sitting())
    sitting.play(1)
    sitting.latch.stop_here("a test")
    assert (sitting.loop.reset(), before) == (None, [])


def test_a_robot_has_braked_and_taken_a_hold_before_its_reset():
    before = homing(sitting := Sitting(profile=profile_for(JOINTS, max_acceleration=100)))
    divisors = iter([0, 0])
    sitting.play(1)
    sitting.toy.hold = lambda targets: 1 / next(divisors, 1) and Toy.hold(sitting.toy, targets)
    sitting.loop.reset()
    assert (len(before), sitting.toy.commands[-1][0]) == (1, "hold")


def test_the_last_hold_before_an_exit_is_tried_again():
    run, divisors = bench(steady(2.0, action_kinds="velocity"), toy(action_kinds="velocity")), iter([0])
    run.play(1)
    run.toy.hold = lambda targets: 1 / next(divisors, 1) and Toy.hold(run.toy, targets)
    run.loop.halt("a test")
    assert run.toy.commands[-2:] == [("apply", {"x": 2}), ("hold", {"x": 0})]


@pytest.mark.parametrize(("step", "is_at_rest"), [(0.0, True), (0.5, False)])
def test_torque_stays_on_while_a_joint_that_takes_deltas_is_away_from_its_rest(step, is_at_rest):
    class Mixed(Toy):
        action_kinds = "slide:delta"

        def observe(self):
            return Reading(state={"lift": super().observe().state["lift"], "slide": self.slide})

        @property
        def slide(self):
            return sum(targets["slide"] for _, targets in self.commands)

    joints = ("lift", "slide")
    options = {"toy": {"joints": joints}, "profile": profile_for(joints, rest=0), "driver": Mixed}
    sitting = Sitting(runner=steady(step, joints=joints), **options).run({2: "q"}, waits=False)
    assert (sitting.is_at_rest, sitting.toy.pose["lift"]) == (is_at_rest, 0)
    assert not sitting.sent("slide", [tick for tick in sitting.ticks if tick.motion == "returning"]).any()


# Angles that may not go all the way round

NARROW = {"min": -170, "max": 170, "tolerance": 17}


@pytest.mark.parametrize("max_speed", [300, 6000])
def test_an_angle_goes_slowly_through_its_range_when_the_short_way_is_shut(max_speed):
    runner, profile = steady(-160, action_kinds=None), profile_for(X, **NARROW, max_speed=max_speed)
    run = bench(runner, toy(rotations="x:degrees"), pose={"x": 160.0}, profile=profile)
    run.play(8)
    steps = np.diff(run.sent("x"))
    assert run.sent("x")[-1] == -160 and steps.max() == 0
    assert steps.min() == pytest.approx(-max_speed / 5 / 30)


def test_deltas_start_from_a_reading_that_is_written_a_turn_away():
    run = bench(steady(), toy(rotations="x:degrees"), pose={"x": 350.0}, profile=profile_for(X, **NARROW), rate_hz=90)
    run.play(0.5)
    assert run.played("x") == pytest.approx(-10 + np.arange(1, len(run.played("x")) + 1) / 6)


def test_a_move_to_a_pose_ends_at_a_limit_that_is_in_its_way():
    joints = ("roll", "pitch", "yaw")
    options = {"toy": {"joints": joints, "pose": {"yaw": 160.0}}, "runner": steady(0.0, joints=joints)}
    profile = profile_for(joints, **NARROW, rest=0)
    profile.joints["yaw"] = replace(profile.joints["yaw"], rest=-160)
    sitting = Sitting(driver=toy(rotations="roll+pitch+yaw:euler_degrees"), profile=profile, **options)
    assert not sitting.run({1: "q"}, waits=False).is_at_rest


def test_the_deltas_of_a_jog_stop_at_the_limit_of_an_angle():
    options = {"driver": toy(Stepper, rotations="lift:degrees"), "runner": steady(0.0, joints=JOINTS)}
    cell = Cell(Jog(), toy={"pose": {"lift": 160.0}}, profile=profile_for(JOINTS, **NARROW), **options)
    cell.run({1: " ", 2: " ", **{3 + at / 25: "\x1b[A" for at in range(50)}, 6: "q"})
    assert (cell.toy.pose["lift"], cell.report.faults) == (pytest.approx(170), 0)


# Velocities are no positions


def test_a_calibration_scales_a_velocity_and_does_not_offset_it():
    arms = [Arm(calibration=Calibration({"x": Scale(2, 30)}))]
    run = bench(steady(1.0, action_kinds="velocity"), toy(action_kinds="velocity"), arms=arms, speed=0.5)
    assert run.play(1)[-1].sent == {"x": 0.25}


def test_velocities_of_the_end_effector_are_not_clamped_into_the_workspace():
    joints = cylindrical.POSITION
    profile = replace(profile_for(joints), workspace=Workspace(min=(0.1, -1, 0.015), max=(1, 1, 1)))
    runner, driver = steady(0.0, joints=joints, action_kinds="velocity"), toy(action_kinds="velocity")
    run = bench(runner, driver, joints, profile=profile)
    run.toy.stuck = dict.fromkeys(joints, 0.2)
    assert (run.play(1)[-1].motion, run.ticks[-1].sent) == ("playing", dict.fromkeys(joints, 0))


def test_velocities_of_joints_are_not_taken_for_a_pose_outside_the_workspace():
    runner = steady(0.0, joints=cylindrical.JOINTS, action_kinds="velocity")
    run = cylindrical.arm(runner, toy(cylindrical.Reacher, action_kinds="velocity"), workspace=cylindrical.ABOVE_TABLE)
    run.toy.stuck = dict(run.toy.pose)
    assert run.play(1)[-1].motion == "playing"


@pytest.mark.parametrize(
    ("gives", "takes", "problem"),
    [
        ("absolute", "velocity", "ee.gripper_pos, where the robot takes velocities"),
        ("absolute", "gripper:delta", "ee.gripper_pos, where the robot takes deltas"),
        ("absolute", "pan:delta", "pan do not take positions"),
        ("delta", "pan:velocity,lift:velocity", "pan, lift do not take positions"),
    ],
)
def test_poses_are_refused_for_joints_that_cannot_take_what_is_solved(gives, takes, problem):
    with pytest.raises(BusError, match=problem):
        cylindrical.arm(
            policy(joints=cylindrical.POSE, action_kinds=gives), toy(cylindrical.Reacher, action_kinds=takes)
        )


# Bad readings


@pytest.mark.parametrize("reading", [{"x": math.nan}, {"other": 0.0}])
def test_a_joint_that_takes_deltas_and_loses_its_reading_is_a_fault(reading):
    run = bench(steady(state_dim=0), Stepper)
    run.play(1)
    run.toy.observe = lambda: Reading(state=reading)
    assert not run.sent("x", run.play(1)).any()
    assert run.said("fault") == ["x reads nan"]


def test_limits_that_would_turn_a_delta_of_zero_into_a_move_are_refused():
    run = bench(steady(0.0, state_dim=0), toy(Stepper, is_measured=False), profile=profile_for(X, min=1))
    with pytest.raises(BusError, match="its limits must include zero"):
        run.play(2)
    assert not run.toy.commands


def test_deltas_are_not_added_to_a_reading_that_leapt():
    run = Bench(steady(0.0, joints=JOINTS))
    run.play_until(lambda tick: tick.calls and run.report.chunks > 2)
    period = next(at for at, tick in enumerate(reversed(run.ticks[:-1]), 1) if tick.calls)
    run.play((period - 1) / 30)
    run.toy.stuck = {"gripper": 90.0}
    assert run.play(1 / 30)[0].calls
    run.toy.stuck = {}
    run.play(2)
    assert not run.sent("gripper").any() and not run.report.faults + run.report.starved_ticks
    assert "reading of gripper that leapt" in run.said("rejected")[0]


def test_a_leaders_motors_are_not_sent_to_one_wild_reading():
    hand = Hand(is_actuated=True)
    wild = iter([{**hand.pose, "lift.pos": 900.0}])
    cell = Cell(hand)
    hand.read = lambda robot: next(wild, hand.pose)
    cell.run({1: " ", 3: "q"})
    poses = [lift for _, lift in hand.log if lift is not None]
    assert poses[0] == -100 and np.abs(np.diff(poses)).max() <= SLOW_STEP


# Inverse kinematics


class Gated(cylindrical.Cylindrical):
    """It notes who solves, and whether two threads were ever in it at once."""

    def __init__(self):
        self.solvers, self.is_open = set(), threading.Event()
        self.is_busy = self.was_shared = False
        self.is_open.set()

    def forward(self, positions):
        self.was_shared |= self.is_busy
        return super().forward(positions)

    def inverse(self, start, pose, *, with_orientation):
        self.solvers.add(threading.get_ident())
        self.is_busy = True
        self.is_open.wait()
        threading.Event().wait(1e-4)
        self.is_busy = False
        return super().inverse(start, pose, with_orientation=with_orientation)


@pytest.fixture
def solving(monkeypatch):
    """An arm whose chunks wait in `work` for the test to solve them."""
    work = []
    monkeypatch.setattr(
        "benchmarks.virtual.VirtualNodes.aside", lambda _, job: work.append(threading.Thread(target=job))
    )
    run = cylindrical.arm(cylindrical.moving([0, 0.005, 0]), toy(kinematics=Gated()))
    run.play_until(lambda _: work)
    yield run, work
    run.toy.kinematics.is_open.set()


def test_the_tick_goes_on_while_a_chunk_is_solved_and_never_shares_the_solver(solving, monkeypatch):
    run, work = solving
    monkeypatch.setattr("nori_bus.robot.kinematics._LONGEST_CALL_S", 60)
    assert {tick.motion for tick in run.play(0.2)} == {"holding"}
    work[0].start()
    while work[0].is_alive():
        run.loop.watch()
        run.clock.now_s = run.loop._due_s = 0.5  # however long it takes, the chunk stays fresh
    run.play(0.5)
    assert cylindrical.tip(run)[:3, 1] == pytest.approx([0.005, 0.01, 0.015])
    assert (run.toy.kinematics.solvers, run.toy.kinematics.was_shared) == ({work[0].ident}, False)


def test_a_chunk_that_is_solved_during_a_stop_is_never_played(solving):
    run, work = solving
    run.latch.stop_here("a test")
    run.play(0.1)
    work[0].start(), work[0].join()
    run.latch.resume_here()
    run.play(1)
    assert not any(tick.played for tick in run.ticks)


def test_a_solver_that_hangs_is_a_fault(solving, monkeypatch):
    run, work = solving
    monkeypatch.setattr("nori_bus.robot.kinematics._LONGEST_CALL_S", 0.001)
    run.toy.kinematics.is_open.clear()
    work[0].start()
    eventually(lambda: run.toy.kinematics.is_busy)
    run.play(1)
    assert "kinematics have not returned" in run.said("fault")[0]
