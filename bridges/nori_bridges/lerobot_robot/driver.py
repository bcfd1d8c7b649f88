"""A LeRobot robot as a `Driver`. Its torque stays on unless the loop says that it may go."""

import dataclasses
import logging
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nori_bridges.lerobot_robot.answers import AnswerTimes
from nori_bridges.lerobot_robot.calibration import refusing_calibration
from nori_bridges.lerobot_robot.cameras import Frames, make_safe_to_close, warn_of_depth_unit
from nori_bridges.lerobot_robot.flags import parse_flags, refusing
from nori_bridges.lerobot_robot.kinematics import UrdfKinematics
from nori_bus import BusError, Driver, Reading
from nori_bus.sdk import ActionSpace, listing, needs_extra
from nori_foreign.lerobot import depth_camera

with needs_extra("lerobot"):
    from lerobot.robots import Robot, RobotConfig, make_robot_from_config

log = logging.getLogger(__name__)

_TORQUE_SWITCH = "disable_torque_on_disconnect"
_ZERO_AT_REST = (".vel", ".torque", "_velocity")
_SILENT_AFTER_S = 0.5
_LONGEST_TICK_S = 0.25
_SELF_CALIBRATING = ("omx_follower",)
_PROFILES = {"so100_follower": "so101", "so101_follower": "so101", "bi_so_follower": "so101-bimanual"}


class LeRobotDriver(Driver):
    """`velocity_joints` names the actions that are no positions, where their names do not show it.

    `self_calibrates` is for a robot that calibrates as it connects, with nobody's help. With a `urdf`, a policy may
    read and give poses of its frame `ee_frame`. `action_kinds` and `rotations` are as in docs/actions.md.
    """

    def __init__(
        self,
        flags: tuple[str, ...] = (),
        velocity_joints: tuple[str, ...] = (),
        self_calibrates: bool = False,
        action_kinds: str = "",
        rotations: str = "",
        urdf: Path | None = None,
        ee_frame: str = "gripper_frame_link",
    ) -> None:
        config = parse_flags(flags)
        with refusing(f"LeRobot could not build {config.type}"):
            self._robot = robot = make_robot_from_config(config)
        # Off from the start: LeRobot also disconnects when a connect fails, and when the robot is collected.
        self._torque_switches = [(owner, getattr(owner, _TORQUE_SWITCH)) for owner in _switch_owners(robot)]
        self._allow_release(False)
        self._flags, self._self_calibrates = flags, self_calibrates or config.type in _SELF_CALIBRATING
        self._answers, self._read_s = AnswerTimes(_parts(robot)), -math.inf

        features = robot.observation_features
        self._state_names = [name for name, kind in features.items() if kind in (float, int)]
        channels = {name: shape[2:] for name, shape in features.items() if isinstance(shape, tuple)}
        self.cameras = tuple(name for name in channels if channels[name] == (3,))
        self._depths = {name: depth_camera(name) for name in channels if channels[name] == (1,)}
        self.joints, self.robot_type = tuple(robot.action_features), robot.robot_type  # as `lerobot-record` writes it
        self.arm_action_prefix = getattr(robot, "arm_action_prefix", "")  # for a composite teleoperator
        self._seed: int | None = None
        self.is_real = config.type != "sim"
        self._frames = Frames(_parts(robot), [*self.cameras, *self._depths], stands_still=not self.is_real)
        for camera in self._frames.cameras:
            make_safe_to_close(camera)
        self.action_kinds, self.rotations = action_kinds, rotations
        self.velocity_joints = self._velocities(velocity_joints)
        if not self.is_real:
            self.rate_hz = robot.descriptor.fps
        in_degrees = all(getattr(getattr(arm, "config", None), "use_degrees", True) for arm in _parts(robot))
        if config.type in _PROFILES:
            self.units, self.profile = ("degrees", _PROFILES[config.type]) if in_degrees else ("normalized", None)
        if urdf and not in_degrees:
            raise BusError("bad_setting", "urdf= needs joints in degrees: give --robot.use_degrees=true")
        if urdf:
            self.units, self.kinematics = "degrees", UrdfKinematics(urdf, ee_frame, self.joints)

    def connect(self) -> None:
        with (
            refusing(f"LeRobot could not connect to {self._robot.name}"),
            refusing_calibration(_parts(self._robot), self._flags, self_calibrates=self._self_calibrates),
        ):
            self._robot.connect()
        for camera in self._frames.cameras:
            warn_of_depth_unit(camera)
        self._read_s = time.monotonic()

    def observe(self) -> Reading:
        if self._answers.oldest and time.monotonic() - self._read_s > _LONGEST_TICK_S:
            self._catch_up()
        stamps, started_s = self._frames.stamps(), time.monotonic()
        observation = self._read(started_s)
        stamps += self._frames.stamps()  # one may have moved on, just before the read or just after
        answered_s, source = self._answers.oldest or (started_s, "")
        if started_s - answered_s > _SILENT_AFTER_S:
            raise BusError("stale_input", f"{source} has not answered for over {_SILENT_AFTER_S:g} s: check its link")
        frames = self._frames.new_in(observation, stamps, answered_s)
        # A camera's colour and depth share one time, and neither may pass for newer than it is.
        oldest_last = sorted(frames.items(), key=lambda item: item[1][1], reverse=True)
        return Reading(
            state={name: float(observation[name]) for name in self._state_names},
            state_captured_s=answered_s if source else None,
            images={name: pixels for name, (pixels, _) in frames.items() if name not in self._depths},
            depths={camera: frames[name][0] for name, camera in self._depths.items() if name in frames},
            captured_s={self._depths.get(name, name): captured_s for name, (_, captured_s) in oldest_last},
            success=self._success(),
        )

    def apply(self, targets: Mapping[str, float]) -> Mapping[str, float] | None:
        sent = self._robot.send_action(dict(targets))
        if not isinstance(sent, Mapping):  # a plug-in may not say
            return None
        return {joint: float(sent.get(joint, target)) for joint, target in targets.items()}

    def hold(self, targets: Mapping[str, float]) -> Mapping[str, float] | None:
        if not self._robot.supports_command_hold:
            return self.apply(targets)
        self._robot.hold()
        return None

    def reset(self) -> bool:
        if not self.is_real:
            self._robot.start_episode(self._seed)
        self._seed = None
        return not self.is_real

    def seed_next(self, seed: int) -> bool:
        self._seed = seed
        return not self.is_real

    def close(self, *, release_torque: bool) -> None:
        self._allow_release(release_torque)
        if not self.is_real:
            self._robot.disconnect()
        elif release_torque or self._torque_switches:
            if self._robot.is_connected:
                self._robot.disconnect()
        else:
            self._leave_connected()

    def _read(self, came_after_s: float) -> Mapping[str, Any]:
        observation: Mapping[str, Any] = self._robot.get_observation()
        self._answers.note(came_after_s)
        self._read_s = time.monotonic()
        return observation

    def _catch_up(self) -> None:
        """What came while nobody was reading may be as old as the gap. So wait a moment for a newer answer."""
        gap_began_s, until_s = self._read_s, time.monotonic() + _LONGEST_TICK_S
        self._answers.drop_backlog()
        self._read(gap_began_s)
        while self._answers.has_news and self._read_s < until_s:  # a bus may give up its backlog bit by bit
            time.sleep(0.005)
            self._read(gap_began_s)
        drained_s = self._read_s
        while (oldest := self._answers.oldest) and oldest[0] < drained_s > self._read_s - _LONGEST_TICK_S:
            time.sleep(0.005)
            self._read(time.monotonic())

    def _leave_connected(self) -> None:
        if self._robot.is_connected:
            log.warning("%s has no %s, so it is left connected to keep its torque", self._robot.name, _TORQUE_SWITCH)
        for part in _parts(self._robot):
            part.disconnect = lambda: None  # its destructor would call it

    def _allow_release(self, is_allowed: bool) -> None:
        for owner, users_choice in self._torque_switches:
            setattr(owner, _TORQUE_SWITCH, is_allowed and users_choice)

    def _velocities(self, named: Sequence[str]) -> tuple[str, ...]:
        if unknown := [name for name in named if name not in self.joints]:
            raise BusError("bad_setting", f"velocity_joints has {listing(unknown)}, not of {listing(self.joints)}")
        kinds = zip(self.joints, ActionSpace(self.joints, self.action_kinds, self.rotations).declared, strict=True)
        undeclared = [name for name, kind in kinds if kind is None]
        velocities = [
            name for name in self.joints if name in named or (name in undeclared and name.endswith(_ZERO_AT_REST))
        ]
        unmeasured = [name for name in undeclared if name not in (*velocities, *self._state_names)]
        if unmeasured and self.is_real:
            raise BusError(
                "bad_setting",
                f"the robot does not measure {listing(unmeasured)}, so they cannot be held; if zero stops them, "
                "name them in --set velocity_joints=a,b, or in --set action_kinds=a:delta,b:delta",
            )
        return (*velocities, *unmeasured)

    def _success(self) -> bool | None:
        if self.is_real or not self._robot.episode_ended:
            return None
        return bool(np.all(self._robot.latest.is_success))


def _parts(robot: Any) -> list[Any]:
    """The robot and those within it. Each arm of a bimanual robot has its own cameras, and a copy of its config."""
    parts = [robot]
    for part in parts:
        parts += [inner for inner in vars(part).values() if isinstance(inner, Robot) and inner not in parts]
    return parts


def _switch_owners(robot: Any) -> list[Any]:
    configs = [inner for part in _parts(robot) for inner in vars(part).values() if isinstance(inner, RobotConfig)]
    for config in configs:
        configs += [inner for inner in getattr(config, "__dict__", {}).values() if dataclasses.is_dataclass(inner)]
    return [config for config in configs if hasattr(config, _TORQUE_SWITCH)]
