"""What a teleoperator's author sees. docs/correct-and-retrain.md is the guide."""

import inspect
from collections.abc import Mapping, Sequence

from nori_bus.errors import BusError, listing
from nori_bus.plugins import TELEOPERATORS
from nori_bus.policy.settings import keyword_arguments
from nori_bus.robot.driver import Driver, Reading


class Teleoperator:
    """A device with which a person drives the robot. It proposes targets, and the guard decides.

    The constructor's keyword arguments are its settings, from `--teleop-set`, and must not touch the hardware. Between
    `connect` and `close`, a thread of its own calls the methods twice a tick, so they may wait for the device. The
    attributes are read after `connect`.
    """

    joints: tuple[str, ...] = ()  # those of the robot's that it drives; the others hold
    units: str | None = None  # checked against the robot's
    is_relative: bool = False  # `read` gives speeds from -1 to 1, as a joystick does, in place of positions
    is_actuated: bool = False  # it has motors, and `move_to` and `release`

    def connect(self, driver: Driver) -> None:
        """Open the device, and leave its motors off. `driver` is the connected robot, whose attributes may be read."""

    def read(self, robot: Reading) -> Mapping[str, float] | None:
        """A target for each of `joints`, or None if the device has said nothing new. `robot` is the newest reading."""
        raise NotImplementedError

    def is_pressed(self, robot: Reading) -> bool:
        """Whether its own button or pedal is down. Each press counts as one of the takeover key."""
        return False

    def on_key(self, key: str) -> bool:
        """Whether it has a use for a key that is typed while the person drives. Any other key stops the robot.

        `key` is a character, or `up`, `down`, `left` or `right`. This alone is called by the tick, and must not wait.
        """
        return False

    def move_to(self, pose: Mapping[str, float]) -> None:
        """Turn its motors on, and head for this pose. The first is where it is, and each later one a small step on."""
        raise NotImplementedError

    def release(self) -> None:
        """Turn its motors off, so that a hand can move it."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of the device, even after a failed `connect`."""


def build_teleoperator(name: str, settings: Mapping[str, object], flags: Sequence[str] = ()) -> Teleoperator:
    """`name` is an entry point's, or `module:Class`."""
    found = TELEOPERATORS.find(name, Teleoperator)
    if "flags" in inspect.signature(found).parameters:
        settings = {**settings, "flags": tuple(flags)}
    elif flags:
        raise BusError("bad_setting", f"this teleoperator does not take {listing(flags)}")
    try:
        return found(**keyword_arguments(found, settings))
    except BusError as error:
        if error.code != "bad_setting":
            raise
        raise BusError("bad_setting", f"the teleoperator: {error.message.replace('--set ', '--teleop-set ')}") from None
