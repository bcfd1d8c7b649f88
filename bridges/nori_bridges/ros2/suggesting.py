"""A map to start from, made of the topics that are there. A bag with no map is imported by it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.map import VERSION, Entry, Map
from nori_bridges.ros2.values import ACTION_TYPES, IMAGE_TYPES, STATE_TYPES
from nori_bus import printable

_IMAGE_WORDS = re.compile(r"image(_\w+)?|compressed(Depth)?|color|rgb|depth|aligned_depth_to_color|raw")
_COMMAND_WORDS = re.compile(r"(?<![a-z])(cmd|commands?|targets?|goals?|actions?|desired|reference)(?![a-z])")
_PLAIN_NAME = re.compile(r"[A-Za-z_/][\w./-]*", re.ASCII)
_JOINT_STATES = "/joint_states"
_DESCRIPTION = "/robot_description"
_MAX_NAME_CHARS = 128


@dataclass(frozen=True, kw_only=True)
class Seen:
    topic: str
    type_name: str
    is_command: bool = False  # as far as anyone can tell: only a controller listens, or its name says so
    is_depth: bool = False
    joints: tuple[str, ...] = ()
    remark: str = ""
    problem: str = ""  # why it is of no use


def camera_name(topic: str) -> str:
    """/wrist/image_raw is `wrist`, and /top/camera/color/image_raw/compressed is `top_camera`."""
    parts = [part for part in topic.split("/") if part and not _IMAGE_WORDS.fullmatch(part)]
    return _as_name("_".join(dict.fromkeys(parts))) or "camera"


def is_named_as_command(topic: str, type_name: str) -> bool:
    return type_name == cdr.TRAJECTORY or (type_name in ACTION_TYPES and bool(_COMMAND_WORDS.search(topic)))


def suggest(topics: Sequence[Seen]) -> Map:
    """Only what needs no guess: cameras, joint states, and commands whose values have names."""
    usable = (seen for seen in topics if not seen.problem)
    topics = sorted(usable, key=lambda seen: (seen.topic != _JOINT_STATES, seen.topic))
    images = [seen for seen in topics if seen.type_name in IMAGE_TYPES]
    joint_states = [seen for seen in topics if seen.type_name == cdr.JOINT_STATE and not seen.is_command]
    state = _apart(joint_states)
    commands = [seen for seen in topics if seen.is_command and seen.type_name != cdr.POSE]
    return Map(
        cameras=_cameras([seen for seen in images if not seen.is_depth]),
        depth=_cameras([seen for seen in images if seen.is_depth]),
        state=state,
        actions=_commands(commands, state),
        urdf=_DESCRIPTION if any(seen.topic == _DESCRIPTION for seen in topics) else None,
    )


def starter_file(topics: Sequence[Seen]) -> str:
    return "\n".join(_lines(sorted(topics, key=lambda seen: seen.topic), suggest(topics)))


def _as_name(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)[:_MAX_NAME_CHARS]


def _cameras(images: Sequence[Seen]) -> dict[str, str]:
    """Of one camera's topics, the compressed one, which is the lighter on a network and on a disk."""
    by_stem: dict[str, str] = {}
    for seen in images:
        by_stem[re.sub(r"/compressed(Depth)?$", "", seen.topic)] = seen.topic  # sorted, so that one comes later
    counts = Counter(map(camera_name, by_stem))
    return {
        camera_name(stem) if counts[camera_name(stem)] == 1 else _as_name(stem.strip("/")): topic
        for stem, topic in by_stem.items()
    }


def _namespace(topic: str) -> str:
    return topic.rpartition("/")[0] or topic


def _apart(topics: Sequence[Seen]) -> tuple[Entry, ...]:
    """/joint_states has the last word on its joints. Two arms of one make each get their namespace as a prefix."""
    taken = {joint for seen in topics if seen.topic == _JOINT_STATES for joint in seen.joints}
    topics = [seen for seen in topics if seen.topic == _JOINT_STATES or taken.isdisjoint(seen.joints)]
    counts = Counter(joint for seen in topics for joint in seen.joints)
    namespaces = Counter(_namespace(seen.topic) for seen in topics)

    def prefix(seen: Seen) -> str:
        if all(counts[joint] == 1 for joint in seen.joints):
            return ""
        own = _namespace(seen.topic) if namespaces[_namespace(seen.topic)] == 1 else seen.topic
        return _as_name(own.strip("/")) + "_"

    return tuple(Entry(topic=seen.topic, prefix=prefix(seen)) for seen in topics)


def _commands(topics: Sequence[Seen], state: Sequence[Entry]) -> tuple[Entry, ...]:
    """Where several would command the same joint, the choice is the user's."""
    entries = {}
    for seen in topics:
        prefix = next((own.prefix for own in state if seen.topic.startswith(_namespace(own.topic) + "/")), "")
        if names := ("a base",) if seen.type_name in (cdr.TWIST, cdr.TWIST_STAMPED) else seen.joints:
            entries[Entry(topic=seen.topic, joints=seen.joints, prefix=prefix)] = [prefix + name for name in names]
    counts = Counter(name for names in entries.values() for name in names)
    return tuple(entry for entry, names in entries.items() if all(counts[name] == 1 for name in names))


def _lines(topics: Sequence[Seen], made: Map) -> Iterator[str]:
    width = max((len(seen.topic) for seen in topics), default=0)
    yield "# Topics:"
    for seen in topics:
        yield printable(f"#   {seen.topic:{width}}  {seen.type_name}  {seen.problem or seen.remark}".rstrip())
    yield f"version: {VERSION}"
    yield "units: radians  # the policy's: radians or degrees"
    for section, cameras in (("cameras", made.cameras), ("depth", made.depth)):
        if cameras:
            yield f"{section}:  # the policy's name, then the topic"
            yield from (f"  {_quoted(name)}: {_quoted(topic)}" for name, topic in cameras.items())
    for section, entries, is_command in (("state", made.state, False), ("actions", made.actions, True)):
        yield f"{section}:"
        yield from (f"  - {_entry(entry)}" for entry in entries)
        types, taken = ACTION_TYPES if is_command else STATE_TYPES, {entry.topic for entry in entries}
        for seen in topics:
            if seen.is_command == is_command and seen.type_name in types and seen.topic not in taken:
                is_unnamed = seen.type_name == cdr.FLOAT_ARRAY and not seen.joints
                joints = ("first_joint", "second_joint") if is_unnamed else seen.joints
                yield f"  # - {_entry(Entry(topic=seen.topic, joints=joints))}"
    if made.urdf:
        yield f"urdf: {made.urdf}  # for the joints' limits"


def _entry(entry: Entry) -> str:
    fields = [f"prefix: {_quoted(entry.prefix)}"] * bool(entry.prefix)
    fields += [f"joints: [{', '.join(map(_quoted, entry.joints))}]"] * bool(entry.joints)
    return f"{{topic: {_quoted(entry.topic)}, {', '.join(fields)}}}" if fields else _quoted(entry.topic)


def _quoted(text: str) -> str:
    return text if _PLAIN_NAME.fullmatch(text) and text.lower() != "null" else json.dumps(text)
