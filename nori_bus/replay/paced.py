"""A recording played onto a live bus, in its own time.

Two rules keep a real arm still. Only cameras, depth and state go out under their own names: all else,
actions included, goes under `<robot>/replayed/`, where nothing obeys it. And nothing goes out for a robot that is live,
whose policy would act on the recorded frames.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress

from nori_bus.client.client import Client
from nori_bus.client.waiting import wait_aloud
from nori_bus.errors import BusError, listing, printable
from nori_bus.keys.access import Identity
from nori_bus.recording.container import Packet
from nori_bus.recording.format import is_call, is_on
from nori_bus.recording.reader import Recording, Span, in_capture_order
from nori_bus.wire import topics
from nori_bus.wire.messages import Message
from nori_bus.wire.sensors import sensor_of

Connect = Callable[[str], Client]  # takes the robot's name

_LISTEN_S = 0.5
_READY_WITHIN_S = 60.0
_SEND_WITHIN_S = 30.0
_MAX_CATCH_UP_S = 0.1
_LOOP_PAUSE_S = 0.05


class Pacer:
    """When each message is due. After a stall it goes on from there, and does not catch up in a burst."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._origin_s: float | None = None

    def wait_s(self, time_s: float, now_s: float) -> float:
        offset_s = time_s / self._speed
        if self._origin_s is None or now_s - (self._origin_s + offset_s) > _MAX_CATCH_UP_S:
            self._origin_s = now_s - offset_s
        return max(0.0, self._origin_s + offset_s - now_s)


class _StandIn:
    """Publishes as one robot, for as long as nobody else does."""

    def __init__(self, bus: Client) -> None:
        self._bus = bus
        self._senders: set[str] = set()
        self._own_senders = 0
        description = bus.describe()
        if not Identity(description.key, description.role).may("publish for", bus.robot):
            raise BusError(
                "forbidden",
                f"the {description.role} key {description.key} may not publish for {bus.robot}: use an admin key, "
                "or a robot's key with --remap OLD=NEW",
            )
        wait_aloud(bus, _READY_WITHIN_S)
        with bus.subscribe(*(f"{bus.robot}/{name}" for name in ("state*", "camera/*", "depth/*", "actions"))) as heard:
            self._watch = bus.subscribe(f"{bus.robot}/state*", depth=16)  # it would be wasteful to hear our frames
            with suppress(BusError):
                self._senders.add(heard.get(_LISTEN_S).sender)

    def publish(self, topic: str, message: Message) -> None:
        self._check_alone()
        name = topic.partition("/")[2]
        if message.image:
            self._bus.publish_image(name.removeprefix("camera/"), message.image)
        elif message.depth:
            self._bus.publish_depth(name.removeprefix("depth/"), message.depth)
        elif state := message.state:
            self._own_senders = 1
            named = state.names and dict(zip(state.names, state.values.tolist(), strict=True))
            self._bus.publish_state(named or state.values, topic=name)
        else:
            self._bus.publish(f"replayed/{name.removeprefix('replayed/')}", message.data)
        if not self._bus.flush(_SEND_WITHIN_S):  # a slow link slows the replay, and drops nothing
            raise BusError(
                "unreachable", f"the node at {self._bus.address} accepted no message for {_SEND_WITHIN_S:g} s"
            )

    def _check_alone(self) -> None:
        with suppress(BusError):
            while True:
                self._senders.add(self._watch.get(0).sender)
        if len(self._senders) > self._own_senders:
            robot = self._bus.robot
            raise BusError(
                "busy",
                f"{robot} is live on this bus, and would act on recorded input: give --remap {robot}=replay",
            )


def play(
    recording: Recording,
    connect: Connect,
    *,
    span: Span,
    patterns: Sequence[str],
    remap: Mapping[str, str],
    speed: float,
    loop: bool,
) -> int:
    """Returns the number of messages that were published."""
    published = 0
    stand_ins: dict[str, _StandIn] = {}
    with ExitStack() as clients:
        while True:
            pacer = Pacer(speed)
            for time_s, topic, message in _playlist(recording, span, patterns, remap):
                if (robot := topics.robot_of(topic)) not in stand_ins:
                    stand_ins[robot] = _StandIn(clients.enter_context(connect(robot)))
                time.sleep(pacer.wait_s(time_s, time.monotonic()))
                stand_ins[robot].publish(topic, message)
                published += 1
            if not published:
                raise BusError(
                    "bad_input",
                    f"{recording.name} has nothing to play on {listing(patterns)} at that time; calls are not "
                    "played, but checked with --check",
                )
            if not loop:
                return published
            time.sleep(_LOOP_PAUSE_S)


def remapped(topic: str, remap: Mapping[str, str]) -> str:
    """The longest old name that is the topic, or its first parts, gives way to the new one."""
    old = max((old for old in remap if f"{topic}/".startswith(f"{old}/")), key=len, default=None)
    return topic if old is None else remap[old] + topic[len(old) :]


def _playlist(
    recording: Recording, span: Span, patterns: Sequence[str], remap: Mapping[str, str]
) -> Iterator[tuple[float, str, Message]]:
    def is_wanted(packet: Packet) -> bool:
        return not is_call(packet) and is_on(packet, patterns)

    if unknown := remap and _unused(remap, recording):
        absent = f"--remap names {listing(unknown)}, which {recording.name} does not have"
        raise BusError("bad_setting", f"{absent}: `nori-bus info` lists its topics")
    latest_s = None
    for time_s, message, _ in in_capture_order(recording.entries(span, is_wanted)):
        topic = remapped(message.topic, remap)
        if sensor_of(message) and topic.split("/")[1:2] != message.topic.split("/")[1:2]:
            raise BusError(
                "bad_setting",
                f"{printable(message.topic)} cannot become {printable(topic)}: a camera stays on "
                "<robot>/camera/<name>, depth on <robot>/depth/<name>, and state on <robot>/state",
            )
        latest_s = time_s if latest_s is None else max(latest_s, time_s)
        yield latest_s, topic, message


def _unused(remap: Mapping[str, str], recording: Recording) -> set[str]:
    """A misspelt name would leave a topic where it was meant not to be."""
    unused = set(remap)
    for _, packet in recording.packets():
        if not (unused := {old for old in unused if not f"{packet.channel.topic}/".startswith(f"{old}/")}):
            break
    return unused
