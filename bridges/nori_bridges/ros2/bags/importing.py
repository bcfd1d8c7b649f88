"""A bag into a recording, and an account of all that did not make it there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.bags.bag import Bag
from nori_bridges.ros2.bags.converting import Converter, in_time_order
from nori_bridges.ros2.bags.fitting import Fitted
from nori_bridges.ros2.bags.survey import Survey
from nori_bridges.ros2.map import Map
from nori_bridges.ros2.suggesting import suggest
from nori_bridges.ros2.values import ACTION_TYPES, IMAGE_TYPES, STATE_TYPES
from nori_bus import BusError, printable
from nori_bus.sdk import listing
from nori_bus.sdk.recordings import RecordingWriter, check_free


@dataclass(frozen=True, kw_only=True)
class Imported:
    read: int  # messages
    listed: int | None  # by the bag's metadata.yaml
    written: dict[str, int]  # by the recording's topic
    episodes: int
    left_out: list[str]  # the bag's topics
    warnings: list[str]


def import_bag(
    path: Path,
    out: Path,
    robot_map: Map | None,
    *,
    robot: str,
    task: str | None,
    encoding: Literal["jpeg", "raw"],
    on_progress: Callable[[float], None],
) -> Imported:
    check_free(out)
    if not out.parent.is_dir():
        raise BusError("bad_setting", printable(f"cannot create {out}: there is no folder {out.parent}"))
    bag = Bag(path, out.parent)
    survey = Survey(bag, lambda done: on_progress(done / 2))
    fitted = Fitted(robot_map or suggest(survey.seen()), survey)
    if not fitted.map.sensed_topics:
        found = listing(f"{name} ({topic.problem or topic.type_name})" for name, topic in survey.topics.items())
        raise BusError("bad_input", f"{bag.name} has no camera and no joint state, and no map names another: {found}")
    notes = {"missing from the bag": listing(survey.faults)} if survey.faults else {}
    writer = RecordingWriter(out, notes=notes, imported_from=printable(path.resolve().name))
    try:
        with writer:
            converter = Converter(fitted, writer.write, robot, task or "", encoding)
            converter.convert(in_time_order(bag, survey, converter.topics, lambda done: on_progress((1 + done) / 2)))
        refusals = list(_refusals(converter, survey, is_strict=robot_map is not None))
    except BaseException:
        out.unlink(missing_ok=True)
        raise
    left_out = sorted(survey.topics.keys() - converter.topics)
    return Imported(
        read=survey.messages,
        listed=None if bag.counts is None else bag.counts.total(),
        written=dict(sorted(converter.written.items())),
        episodes=converter.episode,
        left_out=left_out,
        warnings=[
            *dict.fromkeys(survey.faults + bag.faults),
            *refusals,
            *([] if robot_map else _wanting_a_map(left_out, survey)),
        ],
    )


def _refusals(converter: Converter, survey: Survey, *, is_strict: bool) -> Iterator[str]:
    """A topic that the user named, or the only one, must give something."""
    has_senses = any(not topic.endswith(("/motion", "/episodes")) for topic in converter.written)
    for topic, (count, why) in converter.refused.items():
        problem = f"{listing([topic])}: {count} of {survey.topics[topic].messages} messages cannot be used: {why}"
        if not has_senses or (is_strict and count == survey.topics[topic].messages):
            raise BusError("bad_input", problem)
        yield problem
    for name, rows in converter.state.silent.items():
        yield f"{rows} rows of state were left out, since {listing([name])} had gone silent"


def _wanting_a_map(left_out: list[str], survey: Survey) -> Iterator[str]:
    for topic in left_out:
        type_name = survey.topics[topic].type_name
        is_a_copy = any(f"{topic}/{form}" in survey.topics for form in ("compressed", "compressedDepth"))
        if problem := survey.topics[topic].problem:
            yield f"{listing([topic])} was left out: {problem}"
        elif type_name == cdr.FLOAT_ARRAY:
            yield f"{listing([topic])} was left out: its values have no names, so list its `joints` in a --map"
        elif type_name in (*STATE_TYPES, *ACTION_TYPES, *IMAGE_TYPES) and not is_a_copy:
            yield f"{listing([topic])} was left out: to keep it, name it in a --map"
