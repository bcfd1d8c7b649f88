"""What a key may do to a robot's topics and commands."""

from dataclasses import dataclass
from typing import Literal

from nori_bus.errors import BusError

ROLES = ("robot", "service", "viewer", "admin")

Right = Literal["read", "stop", "act for", "set the task of", "publish for", "resume"]

_ON_GRANTED_ROBOTS: frozenset[Right] = frozenset({"read", "stop", "act for", "set the task of"})
_OF_VIEWERS: frozenset[Right] = frozenset({"read", "stop"})


@dataclass(frozen=True)
class Identity:
    name: str
    role: str
    robots: tuple[str, ...] = ()  # granted to a service
    policies: tuple[str, ...] = ()  # the only ones that it may call; none is all

    def may_call(self, policy: str) -> bool:
        return not self.policies or policy in self.policies

    def may(self, right: Right, robot: str) -> bool:
        if self.role == "viewer":
            return right in _OF_VIEWERS
        granted = self.role == "service" and robot in self.robots and right in _ON_GRANTED_ROBOTS
        return self.role == "admin" or robot == self.name or granted

    def may_everywhere(self, right: Right) -> bool:
        return self.role == "admin" or (self.role == "viewer" and right in _OF_VIEWERS)

    def require(self, right: Right, robot: str) -> None:
        if not self.may(right, robot):
            raise BusError("forbidden", f"the {self.role} key {self.name} may not {right} robot {robot}")


# Everyone, on a node that was started with --insecure.
ANYONE = Identity("robot", "admin")
