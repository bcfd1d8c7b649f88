"""A map from its YAML file, from `--set` flags, or from both. Whatever is wrong is named, with its line."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nori_bridges.ros2.map import SUFFIXES, VERSION, Entry, Joint, Map
from nori_bridges.ros2.suggesting import camera_name
from nori_bridges.ros2.values import ROTATIONS
from nori_bus import BusError, printable
from nori_bus.sdk import YamlProblem, YamlValue, check_name, listing, read_yaml, suggestion

_WORD = r"[A-Za-z_]\w*"
_TOPIC = re.compile(rf"(/{_WORD})+", re.ASCII)
_MAX_TOPIC_CHARS = 247  # ROS's own limit


def load_map(path: Path | None, flags: Mapping[str, Any] = {}) -> Map:
    """A flag takes the place of the file's key of the same name."""
    try:
        given = _of_file(path) if path else {"state": _flag("/joint_states")}
        given |= {key: replace(value, name=key) for key, value in _of_flags(flags).items()}
        folder = path.parent if path and "urdf" not in flags else Path()
        readers = {**_READERS, "urdf": lambda value: _urdf(value, folder)}
        return _checked(Map(**_fields(given, readers)), given)
    except YamlProblem as problem:
        place = f"{printable(str(path))}:{problem.line}" if problem.line else None
        place = place or (f"the map {printable(str(path))}" if path and not flags else "the map")
        raise BusError("bad_setting", f"{place}: {problem}") from None


def _of_file(path: Path) -> dict[str, YamlValue]:
    given = (document := read_yaml(path)).entries()
    if (version := given.pop("version", None)) is None:
        raise document.problem(f"the first line must be `version: {VERSION}`")
    if version.text() not in (str(VERSION), f"{VERSION}.0"):
        raise version.problem(f"this nori-bus reads version {VERSION}, not {version.text()}")
    return given


def _of_flags(flags: Mapping[str, Any]) -> dict[str, YamlValue]:
    flags = dict(flags)
    for key in {"cameras", "depth"} & flags.keys():
        pairs = [(name or camera_name(topic), topic) for name, _, topic in (f.rpartition(":") for f in flags[key])]
        _check_once(_flag(None), [name for name, _ in pairs], f"under {key}")
        flags[key] = dict(pairs)
    if joints := flags.pop("joints", None):
        if len(flags.get("actions", ())) != 1:
            raise YamlProblem(0, 0, "--set joints= goes with one topic in --set actions=; for more, write a map file")
        flags["actions"] = [{"topic": flags["actions"][0], "joints": joints}]
    return {key: _flag(value) for key, value in flags.items()}


def _flag(given: Any) -> YamlValue:
    if isinstance(given, dict):
        return YamlValue({key: _flag(value) for key, value in given.items()}, 0, 0)
    if isinstance(given, list | tuple):
        return YamlValue([_flag(item) for item in given], 0, 0)
    return YamlValue(None if given is None else str(given), 0, 0)


def _fields(given: Mapping[str, YamlValue], readers: Mapping[str, Callable[[YamlValue], Any]]) -> dict[str, Any]:
    for key, value in given.items():
        if key not in readers:
            raise value.problem(f"there is no such key; {suggestion(key, readers)}")
    return {key: readers[key](value) for key, value in given.items() if value.content is not None}


def _topic(value: YamlValue) -> str:
    topic = "/" + value.text().strip().removeprefix("/")
    if not _TOPIC.fullmatch(topic) or len(topic) > _MAX_TOPIC_CHARS:
        raise value.problem(f"{value.text()[:80]!r} is not a ROS topic, such as /wrist/image_raw")
    return topic


def _cameras(value: YamlValue) -> dict[str, str]:
    """`name: topic` lines, or a list of topics that name themselves."""
    if isinstance(value.content, dict):
        pairs = [(name, _topic(topic)) for name, topic in value.entries().items()]
    else:
        pairs = [(camera_name(topic), topic) for topic in map(_topic, value.items())]
    _check_once(value, [name for name, _ in pairs], "as a camera's name")
    try:
        return {check_name(name, "the camera"): topic for name, topic in pairs}
    except BusError as error:
        raise value.problem(error.message) from None


def _number(value: YamlValue) -> float:
    try:
        if math.isfinite(number := float(value.text())):
            return number
    except ValueError:
        pass
    raise value.problem(f"expected a number, such as 0.5, found {value.text()[:80]!r}")


def _between(low: float, high: float) -> Callable[[YamlValue], float]:
    def read(value: YamlValue) -> float:
        if not low <= (number := _number(value)) <= high:
            raise value.problem(f"it must be from {low:g} to {high:g}, not {number:g}")
        return number

    return read


def _one_of(choices: Collection[str], **spellings: str) -> Callable[[YamlValue], str]:
    def read(value: YamlValue) -> str:
        word = value.text().strip().lower()
        if (word := spellings.get(word, word)) not in choices:
            raise value.problem(f"it cannot be {word[:80]!r}; {suggestion(word, choices)}")
        return word

    return read


def _names(value: YamlValue) -> tuple[str, ...]:
    names = tuple(item.text().strip() for item in value.items())
    _check_once(value, names, "in it")
    return names


def _check_once(value: YamlValue, names: Iterable[str], where: str) -> None:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise value.problem(f"{listing(twice)} comes twice {where}")


def _entries(value: YamlValue) -> tuple[Entry, ...]:
    readers: dict[str, Callable[[YamlValue], Any]] = {
        "topic": _topic,
        "joints": _names,
        "prefix": YamlValue.text,
        "fields": lambda fields: tuple(dict.fromkeys(map(_one_of(SUFFIXES), fields.items()))),
        "rotation": _one_of(ROTATIONS),
    }
    entries = []
    for item in [value] if isinstance(value.content, dict) else value.items():
        fields = _fields(item.entries(), readers) if isinstance(item.content, dict) else {"topic": _topic(item)}
        if "topic" not in fields:
            raise item.problem("it needs a `topic`")
        entries.append(Entry(**fields))
    return tuple(entries)


def _actions(value: YamlValue) -> tuple[Entry, ...]:
    entries = _entries(value)
    _check_once(value, [entry.topic for entry in entries], "in it")
    for entry in entries:
        if entry.fields not in ((), ("position",), ("velocity",)):
            raise value.problem(f"{entry.topic} can take `fields: position` or `fields: velocity`, and nothing else")
    return entries


def _range(value: YamlValue) -> list[float]:
    if len(ends := [_number(end) for end in value.items()]) != 2 or ends[0] == ends[1]:
        raise value.problem("expected two different numbers, such as [0, 100]")
    return ends


def _joints(value: YamlValue) -> dict[str, Joint]:
    """Our name, then ROS's name alone, or that and its conversion."""
    readers = {"ros": YamlValue.text, "scale": _number, "offset": _number, "range": _range, "ros_range": _range}
    joints = []
    for name, item in value.entries().items():
        fields = _fields({"ros": item} if isinstance(item.content, str) else item.entries(), readers)
        scale, offset = fields.get("scale"), fields.get("offset", 0.0)
        if fields.keys() & {"range", "ros_range"}:
            if fields.keys() - {"ros"} != {"range", "ros_range"}:
                raise item.problem("give both `range` and `ros_range`, or else `scale` and `offset`")
            (low, high), (ros_low, ros_high) = fields["range"], fields["ros_range"]
            scale = (high - low) / (ros_high - ros_low)
            offset = low - scale * ros_low
        if scale is not None and not 1e-9 <= abs(scale) <= 1e9:
            raise item.problem(f"its scale cannot be {scale:g}")
        joints.append((fields.get("ros", name.removesuffix(".pos")), Joint(name, scale, offset)))
    _check_once(value, [ros_name for ros_name, _ in joints], "as a name in ROS")
    return dict(joints)


def _limits(value: YamlValue) -> dict[str, dict[str, str]]:
    """The robot checks the fields, as it does those of a profile."""
    return {
        joint.removesuffix(".pos"): {key: field.text() for key, field in fields.entries().items()}
        for joint, fields in value.entries().items()
    }


def _urdf(value: YamlValue, folder: Path) -> Path | str:
    text = value.text().strip()
    is_topic = _TOPIC.fullmatch(text) and not Path(text).is_file()  # a topic has no dot
    return text if is_topic else folder / Path(text).expanduser()


def _node_name(value: YamlValue) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name := value.text().strip(), re.ASCII):
        raise value.problem("a ROS node's name has letters, digits and _, and starts with a letter")
    return name


def _checked(made: Map, given: Mapping[str, YamlValue]) -> Map:
    if not made.sensed_topics:
        raise YamlProblem(0, 0, "it names no topic under `cameras`, `depth` or `state`")
    for topic in {entry.topic for entry in made.state} & {*made.cameras.values(), *made.depth.values()}:
        raise given["state"].problem(f"{topic} is also a camera")
    return made


_READERS: dict[str, Callable[[YamlValue], Any]] = {
    "cameras": _cameras,
    "depth": _cameras,
    "state": _entries,
    "actions": _actions,
    "units": _one_of(("radians", "degrees"), rad="radians", deg="degrees"),
    "joints": _joints,
    "limits": _limits,
    "stamps": _one_of(("auto", "foreign", "ignore")),
    "silent_after_s": _between(0.01, 60),
    "rate_hz": _between(1, 1000),
    "robot_type": YamlValue.text,
    "node_name": _node_name,
}
