"""Topic names: `<robot>/camera/<name>`, `<robot>/depth/<name>`, `<robot>/state`, `<robot>/calls`, and any other."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from nori_bus.errors import BusError, Code, printable
from nori_bus.wire.limits import MAX_NAME_CHARS
from nori_bus.wire.messages import Message
from nori_bus.wire.sensors import SENSORS

_MAX_TOPIC_CHARS = 256
_WORD = rf"\w[\w.-]{{0,{MAX_NAME_CHARS - 1}}}"
_NAME = re.compile(_WORD, re.ASCII)
_TOPIC = re.compile(rf"{_WORD}(/{_WORD})+", re.ASCII)
_PATTERN = re.compile(rf"[\w./*-]{{1,{_MAX_TOPIC_CHARS}}}", re.ASCII)
_NAME_RULE = f"up to {MAX_NAME_CHARS} ASCII letters, digits, _, . and -, not starting with . or -"


def check_name(name: str, what: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BusError(_code_of(name), f"{what} {printable(repr(name), 200)} is not a name: use {_NAME_RULE}")
    return name


def check_pattern(pattern: str) -> None:
    if not isinstance(pattern, str) or not _PATTERN.fullmatch(pattern) or not {"/", "*"} & set(pattern):
        raise BusError(
            "too_large" if len(str(pattern)) > _MAX_TOPIC_CHARS else "bad_request",
            f"{printable(repr(pattern), 200)} is not a topic or a pattern, such as arm1/state or arm1/*",
        )


def check_published(message: Message) -> None:
    """Refuse a client's message whose topic is no name, or whose content does not belong there."""
    topic = message.topic
    if len(topic) > _MAX_TOPIC_CHARS or not _TOPIC.fullmatch(topic):
        raise BusError(
            "too_large" if len(topic) > _MAX_TOPIC_CHARS else _code_of(max(topic.split("/"), key=len)),
            f"{printable(repr(topic), 200)} is not a topic: write <robot>/<name> in up to {_MAX_TOPIC_CHARS} "
            f"characters, each part {_NAME_RULE}",
        )
    _, kind, *rest = topic.split("/")
    if kind == "calls" or message.call is not None:
        raise BusError("forbidden", "only the node publishes calls")
    for sensor in SENSORS:
        is_its_topic, is_absent = kind == sensor.word, getattr(message, sensor.field) is None
        if is_absent and sensor.shares_its_topics:
            continue
        is_unnamed = is_its_topic and sensor.is_frame and len(rest) != 1
        if is_unnamed or is_its_topic == is_absent:
            raise BusError("bad_request", f"{topic}: {sensor.rule}")


def _code_of(bad_name: object) -> Code:
    return "too_large" if len(str(bad_name)) > MAX_NAME_CHARS else "bad_request"


def robot_of(topic: str) -> str:
    return topic.partition("/")[0]


def camera_topic(robot: str, camera: str) -> str:
    return f"{robot}/camera/{camera}"


def depth_topic(robot: str, camera: str) -> str:
    return f"{robot}/depth/{camera}"


def matches(topic: str, patterns: Iterable[str]) -> bool:
    """`*` stands for any text, slashes included."""
    return any(fnmatchcase(topic, pattern) for pattern in patterns)
