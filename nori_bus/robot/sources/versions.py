"""Which version of a policy a robot plays. An episode keeps to one, and the next episode takes the newest."""

from dataclasses import dataclass

from nori_bus.errors import BusError, printable
from nori_bus.wire.meta import Meta


@dataclass
class Pin:
    """One for all of a robot's arms."""

    version: int = 0  # until the episode's first chunk, 0 asks for the newest


class OtherContract(BusError):
    """In place of a chunk: the call was not made, since the policy is not the one that the robot was checked against.

    `is_meant`: the robot chose this policy, or an admin swapped it. A node that came back with another is neither.
    """

    def __init__(self, meta: Meta, *, is_meant: bool) -> None:
        super().__init__("cancelled", f"the policy is now {printable(meta.checkpoint)}")
        self.meta, self.is_meant = meta, is_meant


def describe_change(old: Meta, new: Meta) -> str:
    before, now = printable(old.checkpoint), printable(new.checkpoint)
    if before != now:
        return f"the policy is now {now}, not {before}"
    return f"the contract of {now} (its rate, joints, cameras and so on) has changed"
