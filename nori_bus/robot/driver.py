"""What a driver's author sees: `Driver` and `Reading`. docs/drivers.md is the guide."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nori_bus.errors import BusError, listing
from nori_bus.plugins import DRIVERS
from nori_bus.policy.settings import keyword_arguments
from nori_bus.robot.controls import Controls
from nori_bus.robot.kinematics import Kinematics
from nori_bus.wire.actions import ActionSpace, read_kinds
from nori_bus.wire.depth import DepthLike
from nori_bus.wire.images import ImageLike


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the robot senses at one tick, in its own names and units."""

    state: Mapping[str, float]  # every position joint, and whatever else a policy may want
    # RGB arrays or JPEG bytes, which the driver must not change afterwards. Leave out a camera with no new frame.
    images: Mapping[str, ImageLike] = field(default_factory=dict)
    # By camera, under the same rules: uint16 arrays of millimetres, (height, width), where 0 is no reading.
    depths: Mapping[str, DepthLike] = field(default_factory=dict)
    captured_s: Mapping[str, float] = field(default_factory=dict)  # by camera, on `time.monotonic()`; default: now
    success: bool | None = None  # how the episode ended; None while it runs, or if the robot cannot tell
    state_captured_s: float | None = None  # on `time.monotonic()`, for a robot that is read from afar; default: now


class Driver:
    """One robot. The loop calls `observe` at every tick, then either `apply` or `hold`, all on one thread.

    The constructor's keyword arguments are the driver's settings: each `--set` is converted to its argument's
    annotated type. An argument named `flags` gets the flags that `nori-bus robot` does not know, as a tuple of
    strings. The constructor must not touch the hardware. The attributes below are read after `connect`.
    """

    joints: tuple[str, ...] = ()  # what can be commanded; `elbow.pos` and `elbow` are one name to a policy
    velocity_joints: tuple[str, ...] = ()  # those of `joints` that are not positions, and are zero at rest
    action_kinds: Mapping[str, str] | str = ""  # what the joints take, as in "delta,gripper:absolute"
    rotations: Mapping[str, str] | str = ""  # as in "yaw:radians,wx+wy+wz:vector": see docs/actions.md
    kinematics: Kinematics | None = None  # with it, a policy may read and give poses of the end effector
    cameras: tuple[str, ...] = ()
    units: str | None = None  # checked against the policy's and the profile's, if they state theirs
    robot_type: str | None = None  # for exported datasets: LeRobot merges only those of one type
    rate_hz: float = 30.0  # the default of --rate-hz
    is_real: bool = True  # real hardware needs a profile, and waits for Enter or --start
    releases_torque: bool = True  # False if `close` cannot, so that the operator is not told that it did
    profile: str | Mapping[str, object] | None = None  # the default of --profile: a name, a path, or a file's fields

    def connect(self) -> None:
        """Open the hardware. Nothing may move."""

    def attach(self, controls: Controls) -> None:
        """Called after `connect`, before any motion, for a robot with its own way to give orders or show status."""

    def observe(self) -> Reading:
        raise NotImplementedError

    def apply(self, targets: Mapping[str, float]) -> Mapping[str, float] | None:
        """Head for these targets: one for each of `joints`, finite and within the profile's limits.

        A joint that takes deltas gets its change for this tick, which is zero in a hold.

        A driver that changes them returns what it really sent, which is then what is published and recorded.
        """
        raise NotImplementedError

    def hold(self, targets: Mapping[str, float]) -> Mapping[str, float] | None:
        """Stay still with torque on. The targets are the same at each tick of a hold, with velocities at zero."""
        return self.apply(targets)

    def reset(self) -> bool:
        """Set up a new episode, as a simulator can. False has the loop move back to the start pose instead."""
        return False

    def seed_next(self, seed: int) -> bool:
        """Have the next `reset` set up the scene of this seed, for a fair comparison. False: it has no seeds."""
        return False

    def close(self, *, release_torque: bool) -> None:
        """Let go of the hardware, even after a failed `connect`. Without `release_torque`, the motors stay on."""


def space_of(driver: Driver) -> ActionSpace:
    """What a connected driver takes."""
    kinds = dict.fromkeys(driver.velocity_joints, "velocity") | read_kinds(driver.action_kinds, len(driver.joints))
    return ActionSpace(driver.joints, kinds, driver.rotations)


def build_driver(name: str, settings: Mapping[str, object], flags: Sequence[str] = ()) -> Driver:
    """`name` is an entry point's, or `module:Class`."""
    found = DRIVERS.find(name, Driver)
    if "flags" in inspect.signature(found).parameters:
        settings = {**settings, "flags": tuple(flags)}
    elif flags:
        raise BusError("bad_setting", f"neither `nori-bus robot` nor its driver takes {listing(flags)}")
    return found(**keyword_arguments(found, settings))
