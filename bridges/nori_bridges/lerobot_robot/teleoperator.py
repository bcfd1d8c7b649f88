"""A LeRobot teleoperator, built from LeRobot's own `--teleop.*` flags."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nori_bridges.lerobot_robot.calibration import refusing_calibration
from nori_bridges.lerobot_robot.flags import parse_flags, refusing
from nori_bus import BusError, Driver, Reading, Teleoperator
from nori_bus.sdk import listing, needs_extra

with needs_extra("lerobot"):
    import lerobot.teleoperators
    from lerobot.teleoperators import make_teleoperator_from_config

# What a gamepad gives, and the joints that it jogs on a robot which takes end-effector actions.
_JOGS = {
    "delta_x": ("x", "ee.x"),
    "delta_y": ("y", "ee.y"),
    "delta_z": ("z", "ee.z"),
    "gripper": ("gripper", "gripper.pos", "ee.gripper_pos"),
}
_GRIPPER_STAYS = 1  # 0 closes it, and 2 opens it


class LeRobotTeleoperator(Teleoperator):
    """`self_calibrates` is for one that calibrates as it connects, with nobody's help."""

    def __init__(self, flags: tuple[str, ...] = (), self_calibrates: bool = False) -> None:
        self._flags, self._config = flags, parse_flags(flags, "teleop")
        self._self_calibrates = self_calibrates or self._config.type == "omx_leader"
        self._teleop: Any = None
        self._jogs: dict[str, str] = {}
        self._motors: list[Any] = []
        self._has_torque = False

    def connect(self, driver: Driver) -> None:
        with refusing(f"LeRobot could not build {self._config.type}"):
            prefix = getattr(driver, "arm_action_prefix", "")
            self._teleop = teleop = make_teleoperator_from_config(self._config, arm_action_prefix=prefix)
        parts = _parts(teleop)
        _refuse_other_than_numbers(teleop)
        with (
            refusing(f"LeRobot could not connect to {teleop.name}"),
            refusing_calibration(parts, self._flags, self_calibrates=self._self_calibrates),
        ):
            teleop.connect()
            names = tuple(self._action())
        if "delta_x" in names and "delta_x" not in driver.joints:
            self._jogs = {name: next((j for j in _JOGS.get(name, ()) if j in driver.joints), name) for name in names}
        self.joints, self.is_relative = tuple(self._jogs.values()) or names, bool(self._jogs)
        self._motors = [part for part in _devices(teleop) if _is_actuated(part)]
        self.is_actuated = bool(self._motors)
        if in_degrees := {
            part.config.use_degrees for part in parts if hasattr(getattr(part, "config", None), "use_degrees")
        }:
            self.units = "degrees" if in_degrees == {True} else "normalized"

    def read(self, robot: Reading) -> Mapping[str, float]:
        action = self._action()
        jogs = {joint: action[name] - _GRIPPER_STAYS * (name == "gripper") for name, joint in self._jogs.items()}
        return jogs or action

    def move_to(self, pose: Mapping[str, float]) -> None:
        """The goal comes first: a servo that is turned on goes to whichever it was last given."""
        self._teleop.send_feedback(dict(pose))
        for part in () if self._has_torque else self._motors:
            part.enable_torque()
        self._has_torque = True

    def release(self) -> None:
        self._has_torque = False
        for part in self._motors:
            part.disable_torque()

    def close(self) -> None:
        if self._teleop is not None and self._teleop.is_connected:
            self._teleop.disconnect()

    def _action(self) -> Mapping[str, float]:
        """A composite has a step that turns its keys or sticks into a base's velocities."""
        action: Mapping[str, float] = self._teleop.get_action()
        return mapping.action(action) if (mapping := getattr(self._teleop, "mapping", None)) else action


def _refuse_other_than_numbers(teleop: Any) -> None:
    """Before it connects, since a phone then waits for its user."""
    with suppress(NotImplementedError):  # a keyboard has no fixed actions
        kinds = teleop.action_features.items()
        if others := [name for name, kind in kinds if isinstance(kind, type) and kind not in (float, int, bool)]:
            raise BusError(
                "unsupported",
                f"{teleop.name} gives {listing(others)}, which are no joints: turn them into joints in a "
                "nori_bus.Teleoperator of your own",
            )


def _devices(teleop: Any) -> list[Any]:
    return [device for device, _ in teleop.devices] if teleop.name == "composite" else [teleop]


def _parts(teleop: Any) -> list[Any]:
    """It, and those within it: each arm of a bimanual leader has its own calibration."""
    parts = _devices(teleop)
    for part in parts:
        parts += [inner for inner in vars(part).values() if isinstance(inner, lerobot.teleoperators.Teleoperator)]
    return parts


def _is_actuated(teleop: Any) -> bool:
    return hasattr(teleop, "enable_torque") and hasattr(teleop, "disable_torque") and bool(teleop.feedback_features)
