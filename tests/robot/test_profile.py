import json

import pytest

from nori_bus.robot.app import limits_for
from nori_bus.robot.config.profile import load_profile, shipped_profiles
from nori_bus.robot.control.limits import Limits
from tests.robot.bench import JOINTS, Toy, profile_for
from tests.support import bus
from tests.support.bus import refused

LIFT = {"min": -50, "max": 150, "max_speed": 90}
SAMPLE = {"version": 1, "units": "degrees", "joints": {"lift.pos": LIFT, "gripper": LIFT}}


def test_the_shipped_profiles_cover_the_so101_alone_and_in_pairs():
    assert shipped_profiles() == ["sim", "so101", "so101-bimanual"]
    one, two = load_profile("SO101"), load_profile("so101-bimanual")
    assert tuple(one.joints) == bus.JOINTS
    assert two.joints == {f"{side}_{joint}": one.joints[joint] for side in ("left", "right") for joint in one.joints}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it_and_gets_its_defaults(tmp_path, encoding):
    (path := tmp_path / "arm.json").write_bytes(json.dumps(SAMPLE, indent=2).replace("\n", "\r\n").encode(encoding))
    limits = Limits.of(load_profile(path), ["gripper.pos", "lift"])
    assert (limits.tolerance[1], limits.max_error[1], limits.is_gripper.tolist()) == (10, 30, [True, False])


def with_lift(**fields):
    return json.dumps({"version": 1, "joints": {"lift": LIFT | fields}})


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (with_lift(min=200), "min (200) must be below max (150)"),
        (with_lift(max_speed=0), "max_speed"),
        (with_lift(max=float("inf")), "limits of lift"),
        (with_lift(rest=151), "rest (151)"),
        (with_lift(max_sped=1), "max_sped"),
        (json.dumps({"version": 1, "joints": {"lift": LIFT, "lift.pos": LIFT}}), "named twice"),
        ('{"version": 1, "version": 1}', "version is given twice"),
        ('{"version": 1,', "line 1"),
        pytest.param("[" * 100_000, "cannot use the profile", id="deep"),
        pytest.param(" " * 2**21, "over 1048576 bytes", id="large"),
    ],
)
def test_a_bad_profile_is_an_error(tmp_path, text, named):
    (path := tmp_path / "arm.json").write_text(text)
    with refused("bad_setting", named):
        load_profile(path)


def test_an_unknown_name_lists_the_known_ones():
    with refused("bad_setting", "so102", "so101-bimanual"):
        load_profile("so102")


@pytest.mark.parametrize(
    ("profile", "named"),
    [
        (None, "does not move without limits"),
        (profile_for(["lift"]), "no limits for gripper"),
        (profile_for(JOINTS, units="radians"), "the profile is in radians, and the robot in degrees"),
    ],
)
def test_real_hardware_needs_limits_for_every_joint_in_its_own_units(profile, named):
    toy = Toy(clock=None)
    toy.units = "degrees"
    with refused("bad_setting", named):
        limits_for(toy, profile)
