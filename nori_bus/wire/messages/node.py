"""Questions about the node, and changes to the versions that it serves."""

from typing import Literal

from nori_bus.wire.messages.base import Answer, Fields, Inquiry, Name, Request, Status, Time
from nori_bus.wire.messages.orders import Stop
from nori_bus.wire.meta import Meta
from nori_bus.wire.statistics import PolicyStatistics, RobotStatistics


class Ping(Inquiry, kw_only=True):
    pass


class Pong(Answer, kw_only=True):
    node: str  # changes at every start
    now_s: Time
    status: Status
    meta_id: str = ""  # changes when any policy's description does
    understands: tuple[str, ...] = ()  # what it takes beyond version 1's messages


class Describe(Inquiry, kw_only=True):
    policy: Name = ""  # as in a call


class Description(Answer, kw_only=True):
    """The node, and one policy as a new session would get it."""

    node: str
    status: Status
    kind: str
    error: str | None  # why loading failed
    meta: Meta | None  # None until ready
    key: str  # the caller's name and role
    role: str
    pub_port: int  # where plain PUB sockets connect
    max_age_s: float
    max_skew_s: float
    early_meta: Meta | None = None  # while loading: what the adapter knew before it read its weights
    policy: str = ""
    version: int = 0
    policies: list[str] = []  # all that the key may call


class Stats(Inquiry, kw_only=True):
    pass


class Statistics(Answer, kw_only=True):
    """The answer to `stats`."""

    status: Status
    uptime_s: float
    memory_bytes: int
    queued: int  # calls that wait for their frames or for the model
    running: int
    robots: list[RobotStatistics]  # those that the key may read
    stop_of_all: Stop | None = None  # it holds for each robot that connects from now on
    policies: list[PolicyStatistics] = []  # those that the key may call, and their shadows


class Swap(Request, kw_only=True):
    """Change the version that new sessions get. The answer waits for the loading."""

    action: Literal["reload", "rollback"]
    policy: Name = ""  # as in a call, but none is every policy
    unload_first: bool = False
    force: bool = False  # load it even if nothing is seen to have changed


class Change(Fields, kw_only=True):
    """What a swap did to one policy."""

    policy: str
    outcome: str  # loaded, restored, unchanged, removed or failed; default, if it has become that
    version: int = 0  # that new sessions get; 0 if there is none
    checkpoint: str = ""
    error: str | None = None


class Swapped(Answer, kw_only=True):
    changes: list[Change]
