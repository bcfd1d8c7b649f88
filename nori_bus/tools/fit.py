"""Whether what a robot publishes fits a policy. It takes values, and says what to fix."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from nori_bus.errors import BusError, listing
from nori_bus.tools import text
from nori_bus.wire import matching
from nori_bus.wire.actions import ActionSpace
from nori_bus.wire.cautions import DECLARE_KINDS, why_like_deltas
from nori_bus.wire.messages import Chunk, Description, State
from nori_bus.wire.meta import Meta
from nori_bus.wire.statistics import RobotStatistics, TopicStatistics

_FUTURE_S = 0.1
_LEFT_OVER_AFTER_S = 5.0  # a topic so far behind the others is from an earlier run
_SHAPE_TOLERANCE = 0.05
_HEAVY_BYTES_PER_S = 5e6
_MOST_DROPPED = 0.1


class Finding(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    check: str
    text: str
    fix: str = ""

    @classmethod
    def of(cls, check: str, error: BusError, fix: str = "") -> "Finding":
        return cls("fail", check, error.message, fix)


def of_policy(node: Description) -> Iterator[Finding]:
    if node.status == "error":
        yield Finding(
            "fail",
            "policy",
            f"{node.kind} did not load: {node.error}",
            "fix that, then restart the node or run `nori-bus policy reload`",
        )
    elif (meta := node.meta) is None:
        yield Finding("fail", "policy", f"{node.kind} is still loading", "wait; the node's log shows how far it is")
    else:
        yield Finding("ok", "policy", f"{meta.kind} is ready, with checkpoint {meta.checkpoint}")
        if "act" in meta.abilities and not meta.joints:
            problem = f"it does not name its {meta.dof} joints, so `nori-bus robot` will refuse it"
            yield Finding("warn", "policy", problem, "give the node --set joints=a,b,... in the policy's order")
        if "act" in meta.abilities and not meta.chunk_hz:
            problem = "its rate is unknown, so `nori-bus robot` will refuse it"
            yield Finding("warn", "policy", problem, "give the node --set chunk_hz= with the dataset's frame rate")


def of_cameras(
    node: Description, meta: Meta, robot: RobotStatistics, camera_map: Mapping[str, str]
) -> Iterator[Finding]:
    offered = {topic.topic.rpartition("/")[2]: topic for topic in robot.topics if topic.image}
    depths = {topic.topic.rpartition("/")[2]: topic for topic in robot.topics if topic.depth}
    try:
        matching.check_camera_map(meta, camera_map, "bad_setting")
        matched = matching.match_cameras(meta, offered, camera_map, "missing_input")
        matched_depths = matching.match_depths(meta, depths, camera_map, "missing_input")
    except BusError as error:
        yield Finding.of("cameras", error, "if the robot or the node uses --camera, give doctor the same flag")
        return
    pairs = [ours if ours == theirs else f"{ours} from {theirs}" for ours, theirs in matched.items()]
    pairs += [f"the depth of {name}" for name in matched_depths.values()]
    spare = sorted(offered.keys() - matched.values())
    yield Finding("ok", "cameras", listing(pairs) + (f"; not used: {listing(spare)}" if spare else ""))
    if absent := [camera for camera in meta.cameras if camera not in matched]:
        problem = f"the policy runs without {listing(absent)}, but may do worse"
        yield Finding("warn", "cameras", problem, "publish it, or map one to it with --camera POLICY_NAME=ROBOT_NAME")
    for camera, name in matched.items():
        yield from _of_picture(offered[name], meta.image_sizes.get(camera))
        yield from of_timing(offered[name], node.max_age_s)
    for camera, name in matched_depths.items():
        yield from _of_picture(depths[name], meta.depth_sizes.get(camera))
        yield from of_timing(depths[name], node.max_age_s)


def _of_picture(topic: TopicStatistics, trained: tuple[int, int] | None) -> Iterator[Finding]:
    frame = topic.image or topic.depth
    assert frame
    encoding, height, width = frame
    if trained and abs(width * trained[0] / (height * trained[1] or 1) - 1) > _SHAPE_TOLERANCE:
        problem = f"{topic.topic} is {width}x{height}, and the checkpoint declares {trained[1]}x{trained[0]}"
        yield Finding("warn", "cameras", problem, "use the shape that the training data was recorded in")
    if topic.bytes_per_s > _HEAVY_BYTES_PER_S:
        problem = f"{topic.topic} takes {topic.bytes_per_s * 8e-6:.0f} Mbit/s, which may overload Wi-Fi"
        fix = f"send {'PNG' if topic.depth else 'JPEG'}" if encoding == "raw" else "lower its size or its rate"
        yield Finding("warn", "cameras", problem, fix)


def state_topic(meta: Meta, robot: RobotStatistics) -> TopicStatistics | None:
    """The one that the policy would read: `state/<name>` is the robot's state as mapped or calibrated for it."""
    offered = [topic for topic in robot.topics if topic.state_width is not None]
    newest_s = min((topic.age_s or 0.0 for topic in offered), default=0.0)
    current = [topic for topic in offered if (topic.age_s or 0.0) - newest_s < _LEFT_OVER_AFTER_S]
    return max(current, key=lambda topic: (not _misfit(meta, topic), topic.topic.count("/")), default=None)


def of_joints(node: Description, meta: Meta, topic: TopicStatistics | None, state: State | None) -> Iterator[Finding]:
    """`state` is a recent message of `topic`, if one came."""
    if not meta.state_dim:
        yield Finding("ok", "joints", "the policy takes no state")
        return
    if topic is None:
        yield Finding("fail", "joints", "the robot publishes no state", "call publish_state at each tick")
        return
    if error := _misfit(meta, topic, state):
        yield Finding.of("joints", error, "`nori-bus robot --joint POLICY_NAME=ROBOT_NAME` maps a name")
    elif (state.names if state else topic.state_names) is None:
        problem = f"{topic.topic} has {topic.state_width} values and no names, so their order cannot be checked"
        yield Finding("warn", "joints", problem, f"publish them by name: {listing(meta.state_names)}")
    else:
        yield Finding("ok", "joints", f"{topic.topic} has {listing(meta.state_names)}")
    if state and not error and (warning := matching.out_of_range(meta, matching.order_state(meta, state))):
        yield Finding("warn", "joints", warning, "`nori-bus robot --calibration FILE` converts units and offsets")
    yield from of_timing(topic, node.max_age_s)


def _misfit(meta: Meta, topic: TopicStatistics, state: State | None = None) -> BusError | None:
    try:
        matching.order_state(
            meta, state or State(values=np.zeros(topic.state_width or 0, np.float32), names=topic.state_names)
        )
    except BusError as error:
        return error
    return None


def of_timing(topic: TopicStatistics, max_age_s: float) -> Iterator[Finding]:
    name, age = topic.topic, text.duration(topic.age_s)
    if topic.age_s is None:
        problem = f"{name} has no clock offset, so only the program that publishes it can act on it"
        yield Finding("warn", "clock", problem, "send `offset_s` with each message, as Client does")
    elif topic.age_s < -_FUTURE_S:
        problem = f"{name} was captured {text.duration(-topic.age_s)} in the future"
        yield Finding("fail", "clock", problem, "take capture times from time.monotonic(), not time.time()")
    elif topic.age_s > max_age_s:
        is_flowing = topic.hz * topic.age_s > 3  # several messages have come since that capture
        fix = (
            "it arrives late: check its capture times and the link, or send smaller frames"
            if is_flowing
            else "it has stopped: check the device, and the process that publishes it"
        )
        yield Finding("fail", "age", f"{name} is {age} old, and the limit is {max_age_s:g} s", fix)
    elif 0 < topic.hz < 2 / max_age_s:
        problem = f"{name} comes at {topic.hz:.1f} Hz, so it is often near the age limit of {max_age_s:g} s"
        yield Finding("warn", "age", problem, "publish it more often, or raise the node's --max-age-s")
    else:
        yield Finding("ok", "age", f"{name} is {age} old, at {topic.hz:.1f} Hz")
    if topic.dropped > _MOST_DROPPED * (sent := topic.messages + topic.dropped):
        problem = f"{topic.dropped} of {sent} messages on {name} never arrived"
        yield Finding("warn", "link", problem, "the link is too slow or was down: send smaller or fewer frames")


def of_chunk(chunk: Chunk, round_trip_s: float) -> Iterator[Finding]:
    took, rate_hz = text.duration(round_trip_s), chunk.meta.chunk_hz
    yield Finding("ok", "call", f"{len(chunk.actions)} rows in {took}; nothing moved")
    if rate_hz and 2 * round_trip_s > (length_s := len(chunk.actions) / rate_hz):
        problem = f"a reply takes {took} and a chunk lasts {text.duration(length_s)}; it should last twice as long"
        yield Finding("warn", "call", problem, "give `nori-bus robot` --mode stop-then-move, or a lower --speed")


def of_meaning(chunk: Chunk, state: State | None) -> Iterator[Finding]:
    """`state` is about what the chunk was made from."""
    if state is None:
        return
    space, names = ActionSpace.of(chunk.meta), state.names or chunk.meta.state_names
    if not names and len(state.values) == len(space.names):
        names = space.names
    known = dict(zip(map(matching.short_joint_name, names), state.values.tolist(), strict=False))
    positions = [known.get(matching.short_joint_name(name), np.nan) for name in space.names]
    if problem := why_like_deltas(chunk.meta, chunk.actions, positions):
        yield Finding("warn", "call", problem, DECLARE_KINDS)
