"""What a node has counted since its start: the body of the answer to `stats`."""

import msgspec

LONE_NAME = "default"  # of the one policy that --kind gives


class TopicStatistics(msgspec.Struct, kw_only=True):
    topic: str
    hz: float  # this and the next: over the last second or two
    bytes_per_s: float
    age_s: float | None  # of the newest message, from its capture; None if its clock is unknown
    messages: int
    dropped: int  # sequence numbers that never arrived
    image: tuple[str, int, int] | None = None  # encoding, height, width
    state_width: int | None = None
    state_names: tuple[str, ...] | None = None
    depth: tuple[str, int, int] | None = None  # as `image`


class RobotStatistics(msgspec.Struct, kw_only=True):
    robot: str
    topics: list[TopicStatistics]
    open_calls: int
    calls: int  # answered, with a result or an error
    calls_hz: float
    latency_p50_ms: float | None  # from arrival to answer, over the last results
    latency_p99_ms: float | None
    errors: dict[str, int]  # by code
    last_error: str | None
    stopped_by: str | None
    task: str | None
    warnings: list[str] = []  # the robot's own
    latency_sum_ms: float = 0.0  # over all results since the node's start
    policy: str = ""  # this and the next: of its last result
    version: int = 0


class VersionStatistics(msgspec.Struct, kw_only=True):
    """A version that holds memory."""

    version: int
    status: str  # loading, ready or error
    checkpoint: str
    sessions: int  # that keep to it until their reset
    pid: int | None  # of its worker process; None inside the node's own
    memory_bytes: int | None


class ShadowStatistics(msgspec.Struct, kw_only=True):
    """How a shadow's actions differ from the live policy's, since either last changed its version."""

    compared: int  # calls that both answered
    skipped: int
    mean_difference: dict[str, float]  # this and the next: absolute, by joint, in the live policy's units
    max_difference: dict[str, float]


class PolicyStatistics(msgspec.Struct, kw_only=True):
    policy: str
    kind: str
    is_default: bool
    status: str  # this and the next two: of the version that new sessions get
    version: int
    checkpoint: str
    error: str | None  # why the last loading failed, or the worker ended
    versions: list[VersionStatistics]
    calls: int  # answered, with a result or an error
    errors: dict[str, int]  # by code
    latency_p50_ms: float | None
    latency_p99_ms: float | None
    latency_sum_ms: float
    last_error: str | None  # of a call
    restarts: int  # of its workers
    shadow_of: str | None = None
    shadow: ShadowStatistics | None = None
