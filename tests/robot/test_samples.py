"""Files as users stored them with each version. Never edit these samples: a new version gets a new one."""

from pathlib import Path

from nori_bus.robot.config.calibration import load_calibration
from nori_bus.robot.config.profile import load_profile

SAMPLES = Path(__file__).with_name("samples")


def test_a_version_1_profile_keeps_its_meaning():
    profile = load_profile(SAMPLES / "profile-1.json")
    lift = profile.limits_of("shoulder_lift")
    assert (profile.units, len(profile.joints)) == ("degrees", 6)
    assert (lift.min, lift.max, lift.rest) == (-105, 105, -100)
    assert (lift.max_speed, lift.tolerance, lift.max_error) == (240, 10, 30)
    assert lift.max_acceleration is None


def test_a_version_2_profile_keeps_its_meaning():
    profile = load_profile(SAMPLES / "profile-2.json")
    assert [profile.limits_of(joint).max_acceleration for joint in ("shoulder_lift", "gripper")] == [3000, 8000]


def test_a_version_2_profiles_thresholds_and_workspace_keep_their_meaning():
    profile = load_profile(SAMPLES / "profile-2-stops.json")
    thresholds = {name: (one.min, one.max, one.for_s) for name, one in profile.thresholds.items()}
    assert thresholds == {"force_z": (-20, 20, 0), "lift.current": (None, 1.5, 0.2)}
    box = profile.workspace
    assert (box.min, box.max, box.tolerance) == ((0.05, -0.3, 0.01), (0.45, 0.3, 0.4), 0.01)


def test_a_version_1_calibration_keeps_its_meaning():
    scales = load_calibration(SAMPLES / "calibration-1.json").scales
    assert {joint: (scale.gain, scale.offset, scale.inverse) for joint, scale in scales.items()} == {
        "shoulder_lift": (-1, 90, (-1, 90)),
        "elbow_flex": (2, 5, (3, 7)),
    }
