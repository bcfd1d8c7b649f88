"""The kinds of sensor, whose messages a node keeps for its policies to act on. A new kind is a row here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nori_bus.wire.messages import Message

_MAX_NAMES_REPORTED = 256


class Sensor(NamedTuple):
    word: str  # what follows the robot's name in its topics
    field: str  # of Message, which holds the reading
    is_frame: bool  # each has a name, and is so large that a newer one replaces one that waits
    rule: str  # for the sender of one that is out of place
    size_bytes: Callable[[Any], int]
    shape: Callable[[Any], dict[str, Any]]  # fields of TopicStatistics
    shares_its_topics: bool = False  # with plain data, which programs could publish there before it had them


CAMERA = Sensor(
    word="camera",
    field="image",
    is_frame=True,
    rule="images, and only images, go on <robot>/camera/<name>",
    size_bytes=lambda image: len(image.data),
    shape=lambda image: {"image": (image.encoding, image.height, image.width)},
)
STATE = Sensor(
    word="state",
    field="state",
    is_frame=False,
    rule="state, and only state, goes on <robot>/state",
    size_bytes=lambda state: state.values.nbytes,
    shape=lambda state: {
        "state_width": len(state.values),
        "state_names": state.names if len(state.values) <= _MAX_NAMES_REPORTED else None,
    },
)
DEPTH = Sensor(
    word="depth",
    field="depth",
    is_frame=True,
    rule="depth goes on <robot>/depth/<name>",
    size_bytes=lambda depth: len(depth.data),
    shape=lambda depth: {"depth": (depth.encoding, depth.height, depth.width)},
    shares_its_topics=True,
)
SENSORS = (CAMERA, STATE, DEPTH)


def sensor_of(message: Message) -> Sensor | None:
    """None for plain data, and for a call's record."""
    for sensor in SENSORS:
        if getattr(message, sensor.field) is not None:
            return sensor
    return None


def is_frame(message: Message) -> bool:
    return (sensor := sensor_of(message)) is not None and sensor.is_frame


def reading_bytes(message: Message) -> int:
    return sensor.size_bytes(getattr(message, sensor.field)) if (sensor := sensor_of(message)) else 0
