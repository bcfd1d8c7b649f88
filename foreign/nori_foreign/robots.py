"""The observations of the robots that openpi's and GR00T's own examples drive.

A key in a nested map is written `images[cam_high]`. Slashes and dots are part of a key.
"""

from collections.abc import Mapping
from typing import NamedTuple

SO100_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
# Of the MolmoAct2 that was released for that arm.
SO100_NORM_TAG = "so100_so101_molmoact2"
SO100_UNITS = "degrees, gripper 0..100"

# What policies call the camera in each place. The first is the slot that openpi's own transforms give it.
_SCENE = ("base_0_rgb", "third_person", "exterior", "exterior_1_left")
_ONLY_WRIST = ("left_wrist_0_rgb", "wrist", "wrist_left")


class Preset(NamedTuple):
    cameras: Mapping[str, tuple[str, ...]]  # key -> the policy's cameras that it may feed, beside its own name
    state: Mapping[str, int]  # key -> width, in the order of the state vector
    is_channels_first: bool = False


PRESETS = {
    "droid": Preset(
        cameras={"observation/exterior_image_1_left": _SCENE, "observation/wrist_image_left": _ONLY_WRIST},
        state={"observation/joint_position": 7, "observation/gripper_position": 1},
    ),
    "aloha": Preset(
        cameras={
            "images[cam_high]": ("base_0_rgb", "top", "overhead"),
            "images[cam_left_wrist]": ("left_wrist_0_rgb", "left_wrist"),
            "images[cam_right_wrist]": ("right_wrist_0_rgb", "right_wrist"),
        },
        state={"state": 14},
        is_channels_first=True,
    ),
    "libero": Preset(
        cameras={"observation/image": _SCENE, "observation/wrist_image": (*_ONLY_WRIST, "image2")},
        state={"observation/state": 8},
    ),
}
