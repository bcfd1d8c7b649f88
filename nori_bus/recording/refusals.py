"""What to say of a path that is no recording. A ROS 2 bag can become one."""

import shlex
from pathlib import Path

from nori_bus.errors import BusError, printable

_BAG_ENDINGS = (".db3", ".db3.zstd", ".mcap.zstd", "metadata.yaml")
_BAG_PROFILE = "ros2"


def refusal(path: Path, problem: str, mcap_profile: str = "") -> BusError:
    files = path.glob("*") if path.is_dir() else [path]
    if mcap_profile == _BAG_PROFILE or any(file.name.lower().endswith(_BAG_ENDINGS) for file in files):
        command = f"nori-bus import {shlex.quote(str(path))} OUT.mcap"
        problem = f"is a ROS 2 bag, not a recording: convert it with `{command}`"
    return BusError("bad_input", printable(f"{path} {problem}"))
