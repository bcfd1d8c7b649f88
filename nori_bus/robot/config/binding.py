"""Which of a robot's joints a policy reads and drives, matched by name, and the calibration between the two."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.config.calibration import Calibration, Scale
from nori_bus.robot.config.meaning import as_agreed, mismatches
from nori_bus.robot.control.limits import Values
from nori_bus.robot.kinematics import GRIPPER, POSE, POSITION, Kinematics
from nori_bus.wire.actions import ActionSpace
from nori_bus.wire.arrays import Floats
from nori_bus.wire.cautions import DECLARE_KINDS, why_like_deltas
from nori_bus.wire.matching import check_camera_map, short_camera_name, short_joint_name
from nori_bus.wire.meta import Meta

_UNIT_SPELLINGS = {
    "degrees": ("deg", "degs", "degree", "°"),
    "radians": ("rad", "rads", "radian"),
    "metres": ("m", "metre", "meter", "meters"),
    "millimetres": ("mm", "millimetre", "millimeter", "millimeters"),
    "normalised": ("normalized",),
}


@dataclass(frozen=True, kw_only=True)
class Body:
    """A robot's names, and what it takes."""

    space: ActionSpace
    state_names: Collection[str]
    cameras: Collection[str] = ()
    units: str | None = None
    velocity_joints: Collection[str] = ()
    kinematics: Kinematics | None = None

    @property
    def offered(self) -> ActionSpace:
        """Its joints, and with kinematics the end effector too."""
        if self.kinematics is None:
            return self.space
        kinds, rotations = self.space.declarations.values()
        names = (*self.space.names, *POSE.names, *([GRIPPER] if self.kinematics.gripper else []))
        if self.kinematics.gripper in kinds:
            kinds = kinds | {GRIPPER: kinds[str(self.kinematics.gripper)]}
        return ActionSpace(names, kinds, rotations | POSE.declarations["rotations"])


@dataclass(frozen=True, kw_only=True)
class Arm:
    """What one session drives. With no name, that is the whole robot."""

    name: str = ""  # `left` looks for the policy's `elbow` as `left_elbow` or `left_arm_elbow`
    task: str = ""
    joints: Mapping[str, str] = field(default_factory=dict)  # the policy's name -> the robot's
    cameras: Mapping[str, str] = field(default_factory=dict)
    calibration: Calibration | None = None


class Binding:
    def __init__(self, meta: Meta, body: Body, arm: Arm) -> None:
        _check_contract(meta, arm)
        self.meta, self.kinematics, offered = meta, body.kinematics, body.offered
        driven = _match(meta.joints, offered.names, arm, "drives")
        self._read = _match(meta.state_names, body.state_names, arm, "reads")
        self.driven = list(driven.values())  # the robot's name for each of the policy's values
        self.gives_poses = bool(body.kinematics and set(self.driven) & set(POSE.names))
        self.columns = [body.space.names.index(name) for name in self._moved_joints()]  # of the robot's joints
        self.cameras = _cameras(meta, body, arm)

        names = {*offered.names, *body.state_names}
        scales = arm.calibration.scales_for(self._read | driven, names, arm.name) if arm.calibration else {}
        is_in_metres = self.gives_poses and not units_differ(meta.units, "metres")
        if units_differ(meta.units, body.units) and not scales and not is_in_metres:
            raise _misfit(printable(f"it works in {meta.units}, and the robot in {body.units}; give a --calibration"))
        self._state_scales = [scales.get(name, Scale()) for name in meta.state_names]
        self._gains, self._offsets = np.array([scales.get(name, Scale()).inverse for name in meta.joints]).T
        self._agree(offered, body.velocity_joints)
        # An offset moves the zero of a position. A velocity of zero is rest in any convention.
        self._offsets = np.where(np.array(self.space.kinds) == "velocity", 0.0, self._offsets)
        if self.gives_poses:
            self._check_solvable(body)

        is_renamed = any(short_joint_name(ours) != short_joint_name(theirs) for ours, theirs in self._read.items())
        # `state` is always the robot's own reading. The policy's view of it gets a topic only if it differs.
        self.state_topic = f"state/{arm.name or 'policy'}" if scales or is_renamed else "state"

    def fits(self, meta: Meta) -> bool:
        """Whether a chunk from this policy means what those before it meant."""
        terms = ("checkpoint", "joints", "state_names", "chunk_hz", "units", "action_kinds", "rotations")
        return all(getattr(meta, term) == getattr(self.meta, term) for term in terms)

    def to_policy(self, state: Mapping[str, float]) -> dict[str, float]:
        pairs = zip(self._read.items(), self._state_scales, strict=True)
        return {ours: scale.gain * state.get(theirs, math.nan) + scale.offset for (ours, theirs), scale in pairs}

    def measure(self, state: Mapping[str, float]) -> Values:
        """Where each of `driven` is. A joint that takes deltas need not be measured, and is then counted from zero."""
        unread = np.where(self._takes.is_delta, self._takes.zero, np.nan)
        return np.array([state.get(name, zero) for name, zero in zip(self.driven, unread, strict=True)])

    def to_positions(self, actions: Floats, start: Values) -> Values:
        """A chunk in the robot's units, with its deltas added up from `start`, which is in those units too."""
        if actions.ndim != 2 or actions.shape[1] != len(self.driven):
            raise BusError("bad_output", f"the chunk has shape {actions.shape}, not rows of {len(self.driven)} joints")
        seen = self._as_action(start)
        with np.errstate(invalid="ignore"):  # the guard names a value that is not finite
            rows = self.space.added_up(seen, actions.astype(np.float64))
            for angle in self._unwrapped:
                path = np.vstack([seen, rows])[:, angle.columns]
                rows[:, angle.columns] = np.unwrap(path, period=angle.form.turn, axis=0)[1:]
        return self.to_robot(rows)

    def to_robot(self, values: Values) -> Values:
        calibrated: Values = (values - self._offsets) / self._gains
        return calibrated

    def why_like_deltas(self, actions: Floats, state: Mapping[str, float]) -> str | None:
        positions = np.where(np.array(self._takes.kinds) == "absolute", self._as_action(self.measure(state)), np.nan)
        return (problem := why_like_deltas(self.meta, actions, positions)) and f"{problem}; {DECLARE_KINDS}"

    def _as_action(self, positions: Values) -> Values:
        action: Values = positions * self._gains + self._offsets
        return action

    def _moved_joints(self) -> list[str]:
        """With poses, the arm's joints come first."""
        if (kinematics := self.kinematics) is None:
            return self.driven
        others = [
            str(kinematics.gripper) if name == GRIPPER else name for name in self.driven if name not in POSE.names
        ]
        moved = [*kinematics.joints, *others] if self.gives_poses else others
        if self.gives_poses and (absent := [name for name in POSITION if name not in self.driven]):
            raise _misfit(f"it gives poses of the end effector without {listing(absent)}")
        if twice := sorted({name for name in moved if moved.count(name) > 1}):
            raise _misfit(f"it drives {listing(twice)} both by name and through the end effector")
        return moved

    def _check_solvable(self, body: Body) -> None:
        """Inverse kinematics give positions. Only from deltas of a pose do they also give steps."""
        assert body.kinematics
        given = {kind for name, kind in zip(self.driven, self.space.kinds, strict=True) if name in POSE.names}
        fitting = ("absolute", "delta") if given == {"delta"} else ("absolute",)
        kinds = dict(zip(body.space.names, body.space.kinds, strict=True))
        if unfit := [joint for joint in body.kinematics.joints if kinds[joint] not in fitting]:
            raise _misfit(f"it gives poses of the end effector, and {listing(unfit)} do not take positions")

    def _agree(self, offered: ActionSpace, velocity_joints: Collection[str]) -> None:
        for group in offered.groups:
            if 0 < sum(offered.names[column] in self.driven for column in group.columns) < len(group.columns):
                raise _misfit(printable(f"it drives only a part of the rotation {offered.name(group)}"))
        self._takes = takes = offered.select([offered.names.index(name) for name in self.driven])
        gives = as_agreed(self.meta, takes, velocity_joints)
        if problem := next(mismatches(gives, takes, velocity_joints, self._gains, self._offsets), None):
            raise _misfit(printable(problem, 1000))
        # Values that go to the robot's rotation are one, whether or not the policy says so.
        rotations = {gives.name(one): one.form_name for one in (*gives.angles, *takes.groups)}
        self.space = ActionSpace(gives.names, gives.declarations["action_kinds"], rotations)
        # A joint that does not wrap is sent to the nearest turn of an angle that does.
        wraps = [angle.columns for angle in takes.angles]
        self._unwrapped = [one for one in gives.angles if one.columns not in wraps and not gives.is_delta[one.columns]]


def _check_contract(meta: Meta, arm: Arm) -> None:
    wanted = set(map(short_joint_name, (*meta.joints, *meta.state_names)))
    if "act" not in meta.abilities:
        problem = f"it cannot act, and offers only {listing(meta.abilities)}"
    elif not meta.joints:
        problem = f"it does not name its {meta.dof} joints; give the node --set joints=a,b,... in the policy's order"
    elif meta.state_dim and not meta.state_names:
        problem = f"it does not name its {meta.state_dim} state values; give the node --set state_names=a,b,..."
    elif not meta.chunk_hz:
        problem = "its rate is unknown; give the node --set chunk_hz=..."
    elif unknown := [name for name in arm.joints if short_joint_name(name) not in wanted]:
        problem = (
            f"--joint names {listing(unknown)}, but the policy's joints are {listing(meta.joints)}; "
            "write --joint POLICY_NAME=ROBOT_NAME"
        )
    else:
        return
    raise _misfit(problem)


def units_differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and _unit(one) != _unit(other))


def _unit(units: str) -> str:
    """A remark may follow a comma, as in `degrees, gripper 0..100`."""
    name = units.partition(",")[0].strip().lower()
    return next((usual for usual, others in _UNIT_SPELLINGS.items() if name in others), name)


def _match(wanted: Sequence[str], offered: Collection[str], arm: Arm, verb: str) -> dict[str, str]:
    """The policy's name -> the robot's."""
    by_short_name = {short_joint_name(name): name for name in offered}
    mapped = {short_joint_name(ours): short_joint_name(theirs) for ours, theirs in arm.joints.items()}
    prefixes = (f"{arm.name}_", f"{arm.name}_arm_") if arm.name else ("",)
    matched, absent = {}, []
    for name in wanted:
        short = short_joint_name(name)
        spellings = [mapped[short]] if short in mapped else [prefix + short for prefix in prefixes]
        if found := [by_short_name[spelling] for spelling in spellings if spelling in by_short_name]:
            matched[name] = found[0]
        else:
            absent.append(spellings[0])
    if POSITION[0] in absent:
        raise _misfit(f"it {verb} the end effector's pose, and the robot has none; give a LeRobot arm --set urdf=FILE")
    if absent:
        raise _misfit(
            f"the robot lacks {listing(absent)}: the policy {verb} {listing(wanted)} and the robot has "
            f"{listing(offered)}; map them with --joint POLICY_NAME=ROBOT_NAME, or pick an --arm"
        )
    if len(set(matched.values())) != len(matched):
        raise _misfit(f"two of its names are mapped to one of the robot's: {listing(matched.values())}")
    return matched


def _cameras(meta: Meta, body: Body, arm: Arm) -> dict[str, str]:
    """Only what differs by name. The node matches the rest, since it also knows cameras that others publish."""
    check_camera_map(meta, arm.cameras, "bad_setting")
    own = {name: f"{arm.name}_{name}" for name in map(short_camera_name, meta.cameras + meta.depths) if arm.name}
    mapped = {short_camera_name(ours): theirs for ours, theirs in arm.cameras.items()}
    return {ours: theirs for ours, theirs in own.items() if theirs in body.cameras} | mapped


def _misfit(problem: str) -> BusError:
    return BusError("bad_setting", f"this policy cannot drive the robot: {problem}")
