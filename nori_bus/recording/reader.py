"""A recording as a stream of bus messages. Memory does not grow with its length."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nori_bus.errors import BusError, printable
from nori_bus.recording.clock import ClockTime, Moment
from nori_bus.recording.container import Container, Packet
from nori_bus.recording.format import METADATA_NAME, PROFILE, PROFILE_PREFIX, VERSION, Decoder
from nori_bus.recording.refusals import refusal
from nori_bus.wire.messages import Chunk, Message
from nori_bus.wire.sensors import reading_bytes

OnProgress = Callable[[float], None]  # takes the fraction that is done

_REORDER_S = 1.0
_REORDER_BYTES = 2**27


class Entry(NamedTuple):
    time_s: float  # since the file's first message
    message: Message  # `captured_s` is Unix time
    lacks_images: bool  # a call whose images were not stored


@dataclass(frozen=True)
class Span:
    """A stretch of a recording, in seconds since its first message."""

    from_s: float | None = None
    to_s: float | None = None

    def __post_init__(self) -> None:
        if self.from_s is not None and self.to_s is not None and not self.from_s < self.to_s:
            raise BusError("bad_setting", f"--from ({self.from_s:g} s in) must be before --to ({self.to_s:g} s in)")

    def __contains__(self, time_s: float) -> bool:
        return (not self.from_s or self.from_s <= time_s) and (self.to_s is None or time_s < self.to_s)


WHOLE = Span()


class Recording:
    """`faults` says what is missing, once the file has been read."""

    def __init__(self, path: Path, on_progress: OnProgress = lambda done: None) -> None:
        self.container = Container(path)
        self.name = self.container.name
        self._on_progress = on_progress
        if not (profile := self.container.profile).startswith(PROFILE_PREFIX):
            raise refusal(path, "is an MCAP file, but nori-bus did not record it", profile)
        if profile != PROFILE:
            found = printable(profile.removeprefix(PROFILE_PREFIX), 40)
            raise BusError("unsupported", f"{self.name} has format {found}, and this nori-bus reads {VERSION}: upgrade")

    @property
    def faults(self) -> list[str]:
        return self.container.faults

    @cached_property
    def unix_times_s(self) -> tuple[float, float]:
        """Of the first message, and of the latest."""
        first_ns, last_ns = self.container.times_ns()
        return first_ns / 1e9, last_ns / 1e9

    def time_s(self, moment: Moment) -> float:
        """Since the first message."""
        return moment.unix_s(*self.unix_times_s) - self.unix_times_s[0] if isinstance(moment, ClockTime) else moment

    def span(self, start: Moment | None, end: Moment | None) -> Span:
        return Span(*(None if moment is None else self.time_s(moment) for moment in (start, end)))

    def first_notes(self) -> dict[str, str]:
        """What its writer said of it before any message."""
        next(self.container.packets(), None)
        return self.container.metadata.get(METADATA_NAME, {})

    def packets(self, span: Span = WHOLE) -> Iterator[tuple[float, Packet]]:
        """Each with its time since the first."""
        start_ns = None
        for packet in self.container.packets():
            self._on_progress(self.container.read_bytes / self.container.size_bytes)
            start_ns = packet.time_ns if start_ns is None else start_ns
            if (time_s := (packet.time_ns - start_ns) / 1e9) in span:
                yield time_s, packet

    def entries(self, span: Span = WHOLE, wanted: Callable[[Packet], bool] = lambda packet: True) -> Iterator[Entry]:
        """In the order of their arrival at the recorder."""
        decoder = Decoder()
        for time_s, packet in self.packets(span):
            try:
                decoded = decoder.decode(packet) if wanted(packet) else None
            except BusError:
                self.container.unreadable_messages += 1
                continue
            if decoded:
                yield Entry(time_s, *decoded)


def in_capture_order(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A large frame arrives after state that was captured later. One that is over a second late stays late."""
    held: list[tuple[float, int, Entry]] = []
    held_bytes = 0
    for turn, entry in enumerate(entries):
        heapq.heappush(held, (entry.time_s, turn, entry))
        held_bytes += rough_bytes(entry.message)
        while held and (held[0][0] < entry.time_s - _REORDER_S or held_bytes > _REORDER_BYTES):
            held_bytes -= rough_bytes(held[0][2].message)
            yield heapq.heappop(held)[2]
    yield from (entry for _, _, entry in sorted(held))


def latency_s(chunk: Chunk) -> float:
    """From the capture of its newest input, or else the call's arrival, to the answer."""
    timing = chunk.timing
    waited_s = min((source.age_s for source in chunk.sources), default=timing.queue_ms / 1e3)
    return waited_s + (timing.decode_ms + timing.compute_ms) / 1e3


def rough_bytes(message: Message) -> int:
    return 1024 + reading_bytes(message)
