"""Past each limit of one message, the code is the one that docs/security.md states."""

import msgpack
import pytest

from nori_bus.wire import codec, limits, topics
from nori_bus.wire.messages import Message
from tests.support import fuzz
from tests.support.bus import refused

LONG_NAME = "a" * (limits.MAX_NAME_CHARS + 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"instruction": "a" * (limits.MAX_INSTRUCTION_CHARS + 1)},
        {"session": LONG_NAME},
        {"timeout_s": limits.MAX_TIMEOUT_S + 1},
        {"options": {"list": [0] * (limits.MAX_ITEMS + 1)}},
        {"options": dict.fromkeys(map(str, range(limits.MAX_ITEMS + 1)))},
        {"state": {"values": {**fuzz.ARRAY, b"shape": [1] * limits.MAX_ARRAY_DIMENSIONS + [6]}}},
        {"op": "subscribe", "topics": ["*"] * (limits.MAX_PATTERNS + 1)},
    ],
    ids=lambda fields: repr(fields)[:24],
)
def test_at_the_node(fields):
    with refused("too_large"):
        codec.decode_at_node([msgpack.packb({"v": 1, "op": "act", "id": 1, "timeout_s": 1.0, **fields})])


@pytest.mark.parametrize("topic", [f"arm1/{LONG_NAME}", "arm1" + "/a" * 130], ids=len)
def test_of_a_topic(topic):
    with refused("too_large"):
        topics.check_published(Message(topic=topic, sender="", seq=1, captured_s=0))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda bus: bus.act(timeout_s=limits.MAX_TIMEOUT_S + 1),
        lambda bus: bus.publish_state({LONG_NAME: 1}),
        lambda bus: bus.publish(LONG_NAME, 1),
        lambda bus: bus.subscribe("*" * 257),
    ],
)
def test_in_the_client(rig, misuse):
    with refused("too_large"):
        misuse(rig.client(rig.node("fake")))
