"""What a run is given: the flags of `nori-bus robot`, as values. docs/robot.md describes each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.config.calibration import Calibration
from nori_bus.wire.images import Encoding
from nori_bus.wire.topics import check_name


@dataclass(frozen=True, kw_only=True)
class Settings:
    driver: str
    driver_settings: Mapping[str, str]
    flags: Sequence[str]  # those that the command does not know, for the driver
    teleop: str | None
    teleop_settings: Mapping[str, str]
    teleop_flags: Sequence[str]  # `--teleop.*`
    takeover_key: str
    profile: str | None
    calibration: Path | None
    policy: str | None
    compare: Sequence[str]  # two policies, or none
    task: str
    arms: Sequence[str]
    joints: Mapping[str, str]
    cameras: Mapping[str, str]
    rate_hz: float | None
    realtime: bool
    start: bool
    held: bool
    episodes: int | None
    episode_s: float | None
    record: Path | None
    flight_recorder: Path | None
    addresses: Sequence[str]
    keys: Path | None
    insecure: bool
    robot: str | None
    encoding: Encoding
    quality: int
    max_side_px: int | None
    frozen_camera: Literal["warn", "fault"]
    driver_timeout_s: float | None
    wait_s: float


def parse_arms(
    names: Sequence[str],
    task: str,
    joints: Mapping[str, str],
    cameras: Mapping[str, str],
    calibration: Calibration | None,
) -> list[Arm]:
    """`names` are NAME or NAME=TASK. A map's key is for every arm, or for one as `left:wrist`."""
    tasks = {check_name(name, "arm"): own for name, _, own in (text.partition("=") for text in names)}
    if len(tasks) != len(names):
        raise BusError("bad_setting", f"an arm is given twice in {listing(names)}")
    for key in (*joints, *cameras):
        if ":" in key and key.partition(":")[0] not in tasks:
            raise BusError("bad_setting", f"{printable(key)} is for an arm that no --arm names; arms: {listing(tasks)}")

    def scoped(pairs: Mapping[str, str], arm: str) -> dict[str, str]:
        own = {key.removeprefix(f"{arm}:"): value for key, value in pairs.items() if key.startswith(f"{arm}:")}
        return {key: value for key, value in pairs.items() if ":" not in key} | own

    return [
        Arm(
            name=name,
            task=own_task or task,
            joints=scoped(joints, name),
            cameras=scoped(cameras, name),
            calibration=calibration,
        )
        for name, own_task in (tasks or {"": ""}).items()
    ]
