"""Stops, resumes and tasks: from an operator to the node, and from there to a robot."""

from typing import Annotated, Literal

import msgspec

from nori_bus.wire import limits
from nori_bus.wire.messages.base import Answer, Count, Fields, Name, Request, Text, Time


class Stop(Fields, kw_only=True):
    id: Name
    by: Name  # the key that asked for it
    reason: Text = ""


class Task(Fields, kw_only=True):
    id: Name  # changes each time that a task is set, even to the same text
    text: Text


class Command(Request, kw_only=True):
    """Stop, resume or re-task robots. The answer waits up to `timeout_s` for them to acknowledge."""

    action: Literal["stop", "resume", "task"]
    robots: Annotated[list[Name], msgspec.Meta(max_length=limits.MAX_ROBOTS)] = []  # none: all the key may
    text: Text = ""  # the task, or the reason for a stop
    timeout_s: Annotated[float, msgspec.Meta(ge=0, le=60)] = 1.0
    given_s: Time | None = None  # on the node's clock: a resume ends no stop that reached the node after it


class Receipt(Answer, kw_only=True):
    """The answer to a command. It stands for the silent robots too, once they hear of it."""

    acknowledged: list[str]
    silent: list[str]  # all that did not acknowledge
    unconfirmed: list[str] = []  # of those: they heard it, and do not say that it is done
    absent: list[str] = []  # of those: the node has not heard from them lately


class Obey(Request, kw_only=True):
    """A robot asks for its orders, and reports what it has done about the last ones."""

    robot: Name | None = None
    revision: Count = 0  # of the last orders that it applied on this connection
    stop: Stop | None = None  # what it has latched
    cleared: Name | None = None  # the last of `ended`
    other_stops: Annotated[list[Stop], msgspec.Meta(max_length=limits.MAX_STANDING_STOPS)] = []
    ended: Annotated[list[Name], msgspec.Meta(max_length=limits.MAX_ENDED_STOPS)] = []
    held: bool | None = None  # whether the motors are held for one of its stops; None promises that they will be
    latch: Name = ""  # the same on each of a program's connections
    task: Text | None = None  # the one that it is on
    warnings: Annotated[list[Text], msgspec.Meta(max_length=limits.MAX_WARNINGS)] = []


class Orders(Answer, kw_only=True):
    """A robot's standing orders: the answer to `obey`, and sent unasked when they change."""

    revision: int
    stop: Stop | None = None
    ended: list[str] = []  # stops that were resumed or replaced
    task: Task | None = None
    other_stops: list[Stop] = []  # given elsewhere at about the same time as `stop`
    task_set_s: Time | None = None
