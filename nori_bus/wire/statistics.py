"""What a node has counted since its start: the body of the answer to `stats`."""

import msgspec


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
