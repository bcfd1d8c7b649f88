"""Where acts to replay come from: a recording, or a source that an entry point offers."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from msgspec.structs import replace

from nori_bus.errors import BusError, printable
from nori_bus.recording.container import Packet
from nori_bus.recording.format import IMPORTED_NOTE, is_call, is_on
from nori_bus.recording.reader import WHOLE, Entry, OnProgress, Recording, Span, latency_s
from nori_bus.recording.refusals import refusal
from nori_bus.wire.arrays import Floats
from nori_bus.wire.messages import Call, CallRecord, Chunk, State
from nori_bus.wire.meta import Meta

_ENTRY_POINT_GROUP = "nori_bus.replay_sources"


@dataclass(frozen=True, kw_only=True)
class Case:
    """One act to ask, and the actions to hold the answer against."""

    time_s: float  # of the answer, on one axis for the whole source
    where: str  # for people
    session: Hashable = None
    episode: Hashable = None  # when it changes, the session is reset
    call: Call  # with its inputs inline
    expected: Floats
    meta: Meta  # of what gave `expected`: its joints, rate and checkpoint
    latency_s: float = 0.0  # from the observation to the answer
    compute_ms: float | None = None
    batch_size: int = 1  # calls that the model answered together with this one
    waits_for_chunks: bool = True  # a robot stands still when a chunk runs out; a demonstration goes on


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which acts are wanted. A source refuses a choice that means nothing to it."""

    span: Span = WHOLE
    patterns: Sequence[str] = ("*",)
    episodes: Sequence[int] = ()
    act_hz: float | None = None


class ReplaySource:
    """The base of every `nori_bus.replay_sources` entry point."""

    is_repeatable = False  # whether the right policy gives exactly the expected actions

    def __init__(self, location: str, selection: Selection, on_progress: OnProgress) -> None:
        self.location = location
        self.name = printable(location)  # for messages
        self.selection = selection
        self.on_progress = on_progress
        self.skipped: Counter[str] = Counter()  # acts, by the reason
        self.faults: list[str] = []

    @staticmethod
    def recognises(folder: Path) -> bool:
        return False

    def cases(self, meta: Meta) -> Iterator[Case]:
        """`meta` is the policy's that will be asked."""
        raise NotImplementedError


class RecordedActs(ReplaySource):
    is_repeatable = True

    def __init__(self, location: str, selection: Selection, on_progress: OnProgress) -> None:
        super().__init__(location, selection, on_progress)
        if selection.episodes or selection.act_hz:
            raise BusError(
                "bad_setting", "--episode and --act-hz are for datasets; for a recording, use --from and --to"
            )
        self._recording = Recording(Path(location), on_progress)

    def cases(self, meta: Meta) -> Iterator[Case]:
        last_seq: dict[tuple[str, str], int] = {}
        memories = _Memories()
        for entry in self._recording.entries(self.selection.span, self._is_wanted):
            stream, seq = (entry.message.topic, entry.message.sender), entry.message.seq
            if (lost := seq - last_seq.get(stream, seq) - 1) > 0:
                self.skipped["missing from the recording"] += lost
            last_seq[stream] = seq
            if not (record := entry.message.call) or record.request.ability != "act":
                continue
            if record.chunk is None:
                self.skipped["failed when recorded"] += 1
            elif entry.lacks_images:
                self.skipped["recorded without images"] += 1
            elif case := memories.follow(_case(entry, record, record.chunk), record.chunk, meta):
                yield case
            else:
                self.skipped["remembering acts that are not replayed"] += 1
        self.faults = self._recording.faults
        if not last_seq:
            self.faults.append("it has no calls; only `nori-bus record` stores calls, not the robot")

    def _is_wanted(self, packet: Packet) -> bool:
        return is_call(packet) and is_on(packet, self.selection.patterns)


class _Memories:
    """A policy with memory repeats an act only after every act that it then remembered."""

    def __init__(self) -> None:
        self._replayed: dict[Hashable, tuple[float, int]] = {}  # by session: when it began, and its acts since

    def follow(self, case: Case, chunk: Chunk, meta: Meta) -> Case | None:
        remembered = chunk.info.get("remembered_calls")
        if remembered is None or "memory" not in meta.extra:
            return case
        session = case.session, case.episode
        began_s, count = self._replayed.get(session, (0.0, 0)) if remembered else (case.time_s, 0)
        if count != remembered:
            self._replayed.pop(session, None)
            return None
        self._replayed[session] = began_s, count + 1
        return dataclasses.replace(case, episode=(case.episode, began_s))  # a node also forgets without a reset


def open_source(location: str, selection: Selection, on_progress: OnProgress = lambda done: None) -> ReplaySource:
    """A recording's path, a folder that a source recognises, or `SOURCE:WHERE`."""
    offered = entry_points(group=_ENTRY_POINT_GROUP)
    name, colon, rest = location.partition(":")
    source_class: type[ReplaySource] = RecordedActs
    if colon and name in offered.names and not Path(location).exists():
        source_class, location = offered[name].load(), rest
    elif Path(location).is_dir():
        classes = (entry_point.load() for entry_point in offered)
        if (found := next((known for known in classes if known.recognises(Path(location))), None)) is None:
            raise refusal(Path(location), "is a folder, and holds no dataset of a known kind")
        source_class = found
    elif IMPORTED_NOTE in Recording(Path(location)).first_notes():
        from nori_bus.replay.demonstration import Demonstration

        source_class = Demonstration
    return source_class(location, selection, on_progress)


def _case(entry: Entry, record: CallRecord, chunk: Chunk) -> Case:
    request, names = record.request, chunk.meta.state_names
    past = [replace(step, state=_named(step.state, names)) for step in request.past]
    return Case(
        time_s=entry.time_s,
        where=f"{entry.message.topic} at {entry.time_s:.2f} s",
        session=(entry.message.topic, record.key, request.session),
        episode=(entry.message.sender, record.reset_s),
        call=replace(request, state=_named(request.state, names), past=past, seed=chunk.seed),
        expected=chunk.actions,
        meta=chunk.meta,
        latency_s=latency_s(chunk),
        compute_ms=chunk.timing.compute_ms,
        batch_size=chunk.timing.batch_size,
    )


def _named(state: State | None, names: tuple[str, ...]) -> State | None:
    """It was stored in the recorded policy's order, which need not be the next one's."""
    return replace(state, names=names) if state and len(names) == len(state.values) else state
