"""The shipped `so101` profile beside Menagerie's model of the arm, which is the only SO-101 that it has met."""

import mujoco
import numpy as np
import pytest

from nori_bus.robot.config.profile import load_profile
from nori_bus.robot.control.guard import Guard
from nori_bus.robot.control.limits import Limits
from nori_bus.sim.so101 import JOINTS
from nori_bus.sim.so101.task import PickAndPlace

PROFILE = load_profile("so101")
LIMITS = Limits.of(PROFILE, JOINTS)
TICK_S = 1 / 30


@pytest.fixture(scope="module")
def world():
    return PickAndPlace()


def pose(world):
    return np.array(list(world.state().values()))


def put(world, values, disabled=0):
    world.reset()
    world.model.opt.disableflags = int(disabled)
    world.place_arm(values)
    mujoco.mj_forward(world.model, world.data)
    world.command(dict(zip(world.servos, values, strict=True)))


def test_the_range_covers_the_arms_travel_and_little_more(world):
    stops = np.degrees([world.model.joint(joint).range for joint in JOINTS[:5]])
    beyond = np.stack([stops[:, 0] - LIMITS.low[:5], LIMITS.high[:5] - stops[:, 1]], 1)
    assert (beyond > -0.01).all()
    assert (beyond[:4] < 5.01).all()  # room for one arm's calibration to differ from another's
    # LeRobot does not measure wrist_roll's stops: its zero is where the user held it, so any angle may be in reach.
    assert beyond[4] == pytest.approx([22.8, 22.8], abs=0.1)


def test_the_grippers_travel_is_0_to_100(world):
    for value, stop in zip((LIMITS.low[5], LIMITS.high[5]), world.model.joint("gripper").range, strict=True):
        put(world, [0, 0, 0, 0, 0, value])
        assert world.data.joint("gripper").qpos[0] == pytest.approx(stop)


@pytest.mark.parametrize("start", [(0, 0, 0, 0, 0, 0), (0, 90, -80, 0, 0, 0)], ids=["bent", "stretched"])
@pytest.mark.parametrize("joint", range(5), ids=JOINTS[:5])
def test_the_servos_keep_up_with_the_fastest_swing_that_the_guard_allows(world, start, joint):
    put(world, start, mujoco.mjtDisableBit.mjDSBL_CONTACT)
    guard, goal, top_speed = Guard(LIMITS, pose(world)), np.array(start, float), 0.0
    for end in (LIMITS.high, LIMITS.low, LIMITS.high):
        goal[joint] = end[joint]
        for _ in range(60):
            before = pose(world)
            assert guard.sense(before, TICK_S) is None and guard.doubt is None
            guard.step(goal, np.zeros(6, bool), TICK_S)
            world.command(dict(zip(world.servos, guard.command, strict=True)))
            world.step(TICK_S)
            top_speed = max(top_speed, abs(pose(world) - before)[joint] / TICK_S)
    assert top_speed >= LIMITS.max_speed[joint]


def sag_mm(world, values):
    """How far the fingertips move when torque is released."""
    put(world, values)
    world.step(1.0)
    held = world.data.site("gripperframe").xpos.copy()
    world.model.opt.disableflags = int(mujoco.mjtDisableBit.mjDSBL_ACTUATION)
    world.step(2.0)
    return 1e3 * np.linalg.norm(world.data.site("gripperframe").xpos - held)


@pytest.mark.parametrize("wrist_roll", [-90, 0, 90])
def test_at_rest_the_arm_does_not_fall_when_torque_is_released(world, wrist_roll):
    assert sag_mm(world, [*LIMITS.rest[:4], wrist_roll, 5]) < 3
    assert sag_mm(world, [0, 0, 0, 0, wrist_roll, 5]) > 100


def test_two_arms_have_the_limits_of_one():
    both = load_profile("so101-bimanual").joints
    assert both == {f"{side}_{joint}": PROFILE.joints[joint] for side in ("left", "right") for joint in JOINTS}
