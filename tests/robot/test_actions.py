"""Deltas and rotations through the real loop, on an injected clock. SciPy is the judge of every rotation."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks import deltas
from nori_bus import BusError, Guidance, Prediction, Reading
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.config.calibration import Calibration, Scale
from tests.robot.bench import Bench, Toy, policy, profile_for
from tests.support.rotations import READ, WRITE, names_of

X = ("x",)


class Stepper(Toy):
    """It takes deltas. With `is_measured=False` it does not say where it is."""

    action_kinds = "delta"
    is_measured = True

    def observe(self):
        return Reading(state=dict(self.pose) if self.is_measured else {"other": 0.0})

    def apply(self, targets):
        super().apply(targets)
        self.pose = {joint: self.pose[joint] + step for joint, step in targets.items()}

    def hold(self, targets):
        assert not any(targets.values())


def toy(base=Toy, **attributes):
    return type("Toy", (base,), attributes)


def steady(step=0.5, rows=30, joints=X, **meta):
    return policy(lambda _: np.full((rows, len(joints)), step), joints=joints, **{"action_kinds": "delta", **meta})


def once(rows, rest, joints=X, **meta):
    """These rows for the first call, and then `rest` for ever."""
    chunks = iter([rows])
    return policy(lambda _: next(chunks, rest), joints=joints, **meta)


def bench(runner, driver=Toy, joints=X, pose=None, **options):
    return Bench(runner, toy={"joints": joints, "pose": pose}, driver=driver, **options)


# Deltas


def test_deltas_are_added_up_from_the_state_that_the_model_saw():
    run = bench(steady(0.005), pose={"x": 0.2}, latency_s=0.3)
    run.play(3)
    assert run.played("x") == pytest.approx(0.2 + 0.005 * np.arange(1, len(run.played("x")) + 1))
    assert run.report.chunks > 4


@pytest.mark.parametrize("seed", range(8))
def test_the_sum_of_played_deltas_does_not_depend_on_the_robots_rate(seed):
    random = np.random.default_rng(seed)
    rows, chunk_hz = random.normal(size=(random.integers(1, 25), 1)).astype(np.float32), random.uniform(8, 60)
    options = {"speed": random.uniform(0.5, 2), "latency_s": random.uniform(0, 0.3), "max_age_s": 20}
    for rate_hz in (chunk_hz, 7, 30, 100):
        for driver in (Toy, Stepper):
            runner = once(rows, [[0.0]], action_kinds="delta", chunk_hz=chunk_hz)
            run = bench(runner, driver, pose={"x": 3.0}, rate_hz=rate_hz, stop_then_move=True, **options)
            run.play_until(lambda _, run=run: run.report.chunks == 2)
            assert run.toy.pose["x"] == pytest.approx(3 + rows.sum(dtype=float), abs=1e-9)


@pytest.mark.parametrize("driver", [Toy, Stepper, toy(Stepper, is_measured=False)])
@pytest.mark.parametrize(("rate_hz", "latency_s"), [(10, 0.1), (30, 0.0), (30, 0.3), (47, 0.21), (100, 0.3)])
def test_no_delta_is_repeated_or_lost_at_a_seam(driver, rate_hz, latency_s):
    run = bench(steady(state_dim=0), driver, rate_hz=rate_hz, latency_s=latency_s)
    run.play(3)
    steps = np.diff(run.played("x"), prepend=0) if driver is Toy else run.played("x")
    assert steps == pytest.approx(np.full(len(steps), 0.5 * 30 / rate_hz))
    assert run.report.chunks > 4
    assert not run.report.starved_ticks


def test_a_correction_in_rows_that_are_past_when_they_come_still_counts_once():
    runner = policy(lambda seen: np.eye(30, 1) * min(5, 12 - seen.state[0]), joints=X, action_kinds="delta")
    run = bench(runner, Stepper, latency_s=0.3)
    run.play(6)
    assert run.toy.pose["x"] == pytest.approx(12, abs=1e-3)


def test_guided_deltas_keep_their_pace():
    def act(seen):
        return Prediction(np.full((30, 1), 0.5), guidance=Guidance(applied=bool(seen.continuation)))

    run = bench(policy(act, joints=X, action_kinds="delta", supports_rtc=True), Stepper, rate_hz=47, latency_s=0.2)
    run.play(3)
    assert run.played("x") == pytest.approx(0.5 * 30 / 47)


def test_a_joint_that_takes_deltas_gets_zero_in_a_hold_and_a_stop():
    run = bench(steady(), Stepper, profile=profile_for(X, max_acceleration=300))
    run.play(1)
    run.latch.stop_here("a test")
    assert not run.sent("x", run.play(0.5)).any()
    run.latch.resume_here()
    assert run.sent("x", run.play(1))[-1] == pytest.approx(0.5, abs=0.05)
    run.nodes.runner = None
    assert not run.sent("x", run.play(2)[-20:]).any()


def test_deltas_stop_at_the_limit_of_a_measured_joint():
    run = bench(steady(0.1), Stepper, pose={"x": 45.0}, profile=profile_for(X, max=50))
    run.play(4)
    assert run.toy.pose["x"] == pytest.approx(50)
    assert 45 + np.cumsum(run.sent("x")).max() <= 50 + 1e-9


def test_a_first_delta_that_is_far_too_fast_is_rejected():
    run = bench(steady(100, rows=1), Stepper)
    run.play(1)
    assert "x in row 0 has speed 3000" in run.said("fault")[0]
    assert not run.sent("x").any()


def test_a_calibration_scales_a_delta_and_does_not_offset_it():
    run = bench(steady(1.0), pose={"x": 5.0}, arms=[Arm(calibration=Calibration({"x": Scale(-2, 70)}))])
    run.play(1)
    assert run.played("x")[:3] == pytest.approx([4.5, 4, 3.5])


def test_each_value_keeps_its_own_kind():
    joints = ("x", "gripper", "base")
    runner = policy(lambda _: np.tile([0.5, 7, 2], (30, 1)), joints=joints, action_kinds="x:delta,base:velocity")
    run = bench(runner, toy(action_kinds={"base": "velocity"}), joints)
    run.play(2)
    assert run.ticks[-1].sent == pytest.approx({"x": 0.5 * len(run.played("x")), "gripper": 7, "base": 2})


def test_a_policy_that_changes_what_its_actions_mean_is_a_fault():
    run = bench(steady())
    run.play(1)
    run.nodes.runner = steady(action_kinds="absolute")
    run.play_until(lambda tick: tick.has("fault"))
    assert run.played("x").min() == 0.5


# What is refused


XYZ = ("x", "y", "z")


@pytest.mark.parametrize(
    ("gives", "takes", "problem"),
    [
        ({}, {"action_kinds": "delta"}, "gives positions for x, y, z, where the robot takes deltas"),
        ({}, {"action_kinds": "y:velocity"}, "gives positions for y, where the robot takes velocities"),
        ({"action_kinds": "z:velocity"}, {}, "gives velocities for z, where the robot takes positions"),
        ({"action_kinds": "velocity"}, {"action_kinds": "delta"}, "gives velocities for x, y, z"),
        ({"action_kinds": "delta"}, {"action_kinds": "velocity"}, "gives deltas for x, y, z"),
        ({"rotations": "x+y+z:vector"}, {}, "the driver does not declare that"),
        ({"rotations": "x+y+z:vector"}, {"rotations": "x+y+z:euler"}, r"the robot takes x\+y\+z:euler"),
        ({"rotations": "z+y+x:euler"}, {"rotations": "x+y+z:euler"}, r"the robot takes x\+y\+z:euler"),
        ({"rotations": "x:radians"}, {"rotations": "x:degrees"}, "a --calibration must convert them"),
        ({"action_kinds": "x:delta"}, {"rotations": "x+y+z:euler"}, "only a part of it is declared"),
        ({"joints": ("x", "y")}, {"rotations": "x+y+z:euler"}, "drives only a part of the rotation"),
    ],
)
def test_any_other_mismatch_is_refused_before_motion(gives, takes, problem):
    with pytest.raises(BusError, match=problem):
        bench(policy(**{"joints": XYZ, **gives}), toy(**takes), XYZ)


@pytest.mark.parametrize("declared", [{}, {"action_kinds": "delta", "implied": ("action_kinds",)}])
def test_velocity_joints_still_take_what_nobody_declared(declared):
    run = Bench(policy(lambda _: np.full((30, 1), 2.0), joints=X, **declared), toy={"joints": X, "velocity_joints": X})
    assert run.play(1)[-1].sent == {"x": 2}


def test_a_profile_cannot_limit_the_parts_of_a_quaternion():
    names = names_of("quaternion")
    with pytest.raises(BusError, match="give each a min of -1 and a max of 1"):
        bench(policy(joints=names), toy(rotations="a+b+c+d:quaternion"), names, profile=profile_for(names, max=0.5))


@pytest.mark.parametrize(
    ("rows", "declared", "warnings"),
    [(0.005, None, 1), (0.2, None, 0), (0.005, "absolute", 0), (0.005, "delta", 0)],
)
def test_an_undeclared_first_chunk_that_looks_like_deltas_gets_a_warning(rows, declared, warnings):
    run = bench(steady(rows, joints=XYZ, action_kinds=declared), joints=XYZ, pose={"z": 0.2})
    run.play(2)
    assert sum("look like deltas" in text and "z is 0.2" in text for text in run.said("warning")) == warnings


# Rotations


@pytest.mark.parametrize("rate_hz", [30, 100])
@pytest.mark.parametrize("takes", ["x:radians", ""])
def test_a_yaw_crosses_pi_by_the_short_way(takes, rate_hz):
    def act(seen):
        return np.angle(np.exp(1j * (seen.state + 0.02 * np.arange(1, 31)[:, np.newaxis])))

    profile = profile_for(X, min=-3.14 if takes else -9, max=3.14 if takes else 9, max_speed=1, tolerance=0.2)
    runner = policy(act, joints=X, rotations="x:radians")
    run = bench(runner, toy(rotations=takes), pose={"x": 2.8}, profile=profile, rate_hz=rate_hz)
    run.play(2)
    yaw = np.unwrap(run.sent("x")) if takes else run.sent("x")
    assert 0 <= np.diff(yaw).min() <= np.diff(yaw).max() <= 1 / rate_hz + 1e-9
    assert yaw[-1] > 3.8
    assert not takes or np.abs(run.sent("x")).max() <= math.pi
    assert not run.report.rejected_chunks + run.report.faults


TURNING = {"max_speed": 1.7, "max_acceleration": 20, "tolerance": 0.3, "max_error": 1}


def turning(form, start, act, gives=None, **options):
    names, unit = names_of(form), 180 / math.pi if form == "euler_degrees" else 1
    limits = {name: limit * unit for name, limit in TURNING.items()}
    driver = toy(rotations={"+".join(names): form})
    pose = dict(zip(names, WRITE[form](start), strict=True))
    runner = policy(act, joints=names, action_kinds=gives)
    return bench(runner, driver, names, pose, profile=profile_for(names, **limits), **options)


def rotations_sent(run, form):
    return READ[form](np.array([list(tick.sent.values()) for tick in run.ticks]))


@pytest.mark.parametrize("form", WRITE)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_no_rotation_takes_the_long_way(form, seed):
    """About one axis, it moves just as a plain joint does: through half a turn, where every form has its seam."""
    random = np.random.default_rng(seed)
    axis = Rotation.random(rng=random).apply([1, 0, 0]) if seed != 1 else np.array([0, 1.0, 0])
    options = {"rate_hz": random.uniform(15, 60), "latency_s": random.uniform(0.05, 0.2)}

    def angles(seen):  # the first is far enough away for an approach
        return np.minimum(max(seen, 2.45) + 0.06 * np.arange(1, 21), 4.2)[:, np.newaxis]

    def act(seen):
        rows = WRITE[form](Rotation.from_rotvec(axis * angles(READ[form](seen.state).as_rotvec() @ axis % math.tau)))
        return rows * random.choice([-1, 1], (len(rows), 1)) if form == "quaternion" else rows

    run = turning(form, Rotation.from_rotvec(2.2 * axis), act, **options)
    runner = policy(lambda seen: angles(seen.state[0]), joints=X)
    plain = bench(runner, pose={"x": 2.2}, profile=profile_for(X, **TURNING), **options)
    run.play(2), plain.play(2)
    assert plain.sent("x")[-1] > 3.5
    assert (rotations_sent(run, form) * Rotation.from_rotvec(np.outer(-plain.sent("x"), axis))).magnitude().max() < 1e-4


@pytest.mark.parametrize("form", ["vector", "quaternion", "euler"])
def test_deltas_of_a_rotation_are_composed_about_the_fixed_axes(form):
    start, step = Rotation.from_euler("xyz", [3, 0.4, -2]), Rotation.from_rotvec([0.01, 0.02, -0.03])
    rows = np.tile(WRITE[form](step), (30, 1))
    names, rotations = names_of(form), {"+".join(names_of(form)): form}
    pose = dict(zip(names, WRITE[form](start), strict=True))
    runner = policy(lambda _: rows, joints=names, action_kinds="delta", state_dim=0)
    added = bench(runner, toy(rotations=rotations), names, pose, rate_hz=60)
    last = READ[form](list(added.play(2)[-1].sent.values()))
    assert (last * (step ** (len(added.played("a")) / 2) * start).inv()).magnitude() < 1e-5

    passed = bench(runner, toy(rotations=rotations, action_kinds="delta", observe=lambda _: Reading(state={})), names)
    passed.play(2)
    sent = rotations_sent(passed, form)
    assert sent[0].magnitude() == 0
    assert (sent[-50:] * step.inv()).magnitude().max() < 1e-6


def test_a_stop_eases_a_rotation_back_along_its_own_way():
    start, rows = Rotation.from_rotvec([0, 0, 3]), np.tile([0, 0, 0.05], (30, 1))
    run = turning("vector", start, lambda _: rows, gives="delta")
    run.toy.stuck = dict(run.toy.pose)
    run.play(0.5)
    run.latch.stop_here("a test")
    run.play(2)
    away = (rotations_sent(run, "vector") * start.inv()).as_rotvec()
    assert 0.3 < away[:, 2].max() < 1
    assert np.abs(away[-1]).max() < 1e-9


def test_values_that_make_no_rotation_are_rejected():
    run = turning("quaternion", Rotation.identity(), lambda _: np.zeros((5, 4)))
    run.play(1)
    assert "a in row 0 is nan" in run.said("fault")[0]


# The demo's policy


@pytest.mark.slow
@pytest.mark.parametrize("rate_hz", deltas.RATES_HZ)
def test_the_demo_policy_succeeds_as_often_when_it_gives_deltas(rate_hz):
    absolute, *wrapped = (len(deltas.measure(form, rate_hz, delay_ms=300, episodes=20)) for form in deltas.FORMS)
    assert min(wrapped) >= absolute >= 19
