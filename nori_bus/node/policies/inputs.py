"""Which stored messages answer a call, and whether they are fit to act on.

Age counts from capture, on the node's clock. A message that waited in a buffer is as old as it really is.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from nori_bus.errors import BusError, listing, printable
from nori_bus.node.topics.store import Store, Topic
from nori_bus.policy.arranging import arrange
from nori_bus.wire import matching
from nori_bus.wire.cautions import UNDERSTANDS_ACTION_KINDS, check_positions
from nori_bus.wire.messages import Call, Inputs, Message, Source
from nori_bus.wire.meta import Meta
from nori_bus.wire.topics import camera_topic, depth_topic

_FUTURE_TOLERANCE_S = 0.1  # what a clock offset's estimate may be out by
_HISTORY_TOLERANCE_STEPS = 0.6
_UPGRADE = f"upgrade its nori-bus, or have it send {UNDERSTANDS_ACTION_KINDS} in `understands`"
_AGE = attrgetter("age_s")


class Wanted:
    """The topics that one call reads."""

    def __init__(
        self, cameras: Mapping[str, str] = {}, state: str | None = None, depths: Mapping[str, str] = {}
    ) -> None:
        self.cameras, self.depths = cameras, depths  # the policy's camera -> topic
        self.state = state
        self.warning: str | None = None  # for its answer
        self.topics = [*dict.fromkeys([*cameras.values(), *depths.values()]), *([state] if state else [])]


@dataclass
class InputPicker:
    store: Store
    camera_map: Mapping[str, str]
    max_age_s: float
    max_skew_s: float
    link_allowance_s: float = 0.0
    meta: Meta = field(default_factory=Meta)

    def adopt(self, meta: Meta) -> None:
        """From here on, keep and pick what this policy needs."""
        self.meta = meta
        if meta.history_hz:
            self.store.history_s = max(self.store.history_s, (meta.history - 1) / meta.history_hz)

    def wanted(self, call: Call, robot: str) -> Wanted:
        matching.check_ability(self.meta, call.ability)
        if call.ability != "act":
            return Wanted({ours: camera_topic(robot, theirs) for ours, theirs in call.cameras.items()}, None)
        matching.check_camera_map(self.meta, call.cameras, "bad_input")
        cameras, depths = {}, {}
        if call.images is None:
            cameras = self._matched(call, robot, camera_topic(robot, ""), matching.match_cameras)
        if call.depths is None and self.meta.depths:
            depths = self._matched(call, robot, depth_topic(robot, ""), matching.match_depths)
        reads_state = call.state is None and self.meta.state_dim
        wanted = Wanted(cameras, f"{robot}/{call.state_topic}" if reads_state else None, depths)
        if self.meta.action_kinds and UNDERSTANDS_ACTION_KINDS not in call.understands:
            # A caller that publishes its inputs may be an older `nori-bus robot`, which plays whatever it gets.
            wanted.warning = check_positions(self.meta, _UPGRADE, is_strict=bool(wanted.topics or call.marks))
        return wanted

    def _matched(self, call: Call, robot: str, prefix: str, match: Callable[..., dict[str, str]]) -> dict[str, str]:
        known = [*(stored := self.store.topics(robot))]
        known += [name for name in call.marks if name not in stored and self._is_on_its_way(name, call)]
        offered = {topic.removeprefix(prefix) for topic in known if topic.startswith(prefix)}
        matched = match(self.meta, offered, self._camera_map_of(call), "missing_input")
        return {ours: prefix + theirs for ours, theirs in matched.items()}

    def arrange(self, call: Call, wanted: Wanted) -> Call:
        """A call from `pick`, as the model will see it. A camera map is applied once only."""
        camera_map = self._camera_map_of(call)
        return arrange(self.meta, call, {} if wanted.cameras else camera_map, {} if wanted.depths else camera_map)

    def _camera_map_of(self, call: Call) -> Mapping[str, str]:
        """The node's camera map, overruled by the call's own."""
        pairs = (*self.camera_map.items(), *call.cameras.items())
        return {matching.short_camera_name(ours): theirs for ours, theirs in pairs}

    def unarrived(self, call: Call, wanted: Wanted) -> list[str]:
        """The wanted topics on which the caller has published something that is not here yet."""
        return [name for name in wanted.topics if name in call.marks and self._is_on_its_way(name, call)]

    def give_up_on(self, call: Call, topics: list[str]) -> None:
        for name in topics:
            self.store.note_overdue(name, call.sender, call.marks[name])

    def pick(
        self, call: Call, robot: str, wanted: Wanted, reset_s: float, now_s: float, transit_s: float = 0.0
    ) -> tuple[Call, list[Source]]:
        """The call with the newest messages put inline. No history reaches back past `reset_s`.

        `transit_s` is how long the call took to get here: no frame from the same place can be younger.
        """
        if not wanted.topics:
            return call, []
        topics = self._find(call, robot, wanted)
        newest = {name: topic.newest for name, topic in topics.items()}
        sources = [self._source(message, call, now_s) for message in newest.values()]
        self._check_freshness(sources, transit_s)
        now = _inputs(wanted, newest)
        past = self._past(call, wanted, topics, reset_s) if call.ability == "act" and self.meta.history > 1 else []
        images, state, depths = now.images or call.images, now.state or call.state, now.depths or call.depths
        return replace(call, images=images, state=state, depths=depths, past=past), sources

    def _is_on_its_way(self, topic: str, call: Call) -> bool:
        return self.store.is_on_its_way(topic, call.sender, call.marks[topic])

    def _find(self, call: Call, robot: str, wanted: Wanted) -> dict[str, Topic]:
        stored = self.store.topics(robot)
        if absent := [name for name in wanted.topics if name not in stored]:
            raise BusError(
                "missing_input",
                f"nothing has been published on {listing(absent)}; {robot} has {listing(stored)}",
            )
        if wanted.state and stored[wanted.state].newest.state is None:
            raise BusError("bad_input", f"{printable(wanted.state)} is not a state topic")
        if wanted.state and wanted.state in call.marks and stored[wanted.state].newest.sender != call.sender:
            raise BusError(
                "missing_input",
                f"the newest message on {wanted.state} is from another sender, and a robot acts only on its own state",
            )
        return {name: stored[name] for name in wanted.topics}

    def _source(self, message: Message, call: Call, now_s: float) -> Source:
        shares_clock = message.sender == call.sender and call.offset_s is not None
        offset_s = call.offset_s if shares_clock else message.offset_s
        if offset_s is None:
            raise BusError(
                "skewed_input",
                f"the age of {message.topic} is unknown: its messages need `offset_s`, or the call needs the "
                "same `sender` and that clock's `now_s`",
            )
        return Source(
            topic=message.topic,
            sender=message.sender,
            seq=message.seq,
            captured_s=message.captured_s,
            age_s=now_s - message.captured_s - offset_s,
        )

    def _check_freshness(self, sources: list[Source], transit_s: float) -> None:
        newest, oldest = min(sources, key=_AGE), max(sources, key=_AGE)
        limit_s = self.max_age_s + min(transit_s, self.link_allowance_s)
        if newest.age_s < -_FUTURE_TOLERANCE_S:
            raise BusError(
                "skewed_input",
                f"{newest.topic} was captured {-newest.age_s:.3f} s in the future; capture times must be on the "
                "sender's monotonic clock",
            )
        if oldest.age_s > limit_s:
            stale = [f"{source.topic} is {source.age_s:.3f} s old" for source in sources if source.age_s > limit_s]
            link = f", and the link takes {transit_s:.3f} s: see the node's --max-age-s" * (transit_s > limit_s / 2)
            raise BusError("stale_input", f"{listing(stale)}; the limit is {round(limit_s, 3):g} s{link}")
        if (skew_s := oldest.age_s - newest.age_s) > self.max_skew_s:
            raise BusError(
                "skewed_input",
                f"{oldest.topic} is {oldest.age_s:.3f} s old, {skew_s:.3f} s behind {newest.topic}; the limit "
                f"is {self.max_skew_s:g} s",
            )

    def _past(self, call: Call, wanted: Wanted, topics: Mapping[str, Topic], reset_s: float) -> list[Inputs]:
        """What the caller sent of the earlier steps stands, and the topics supply the rest."""
        if not call.past:
            is_all_from_topics = call.images is None and call.state is None and call.depths is None
            return [_inputs(wanted, step) for step in self._history(topics, reset_s)] if is_all_from_topics else []
        steps: list[Inputs] = []
        history = None
        for given in call.past[: -self.meta.history : -1]:
            images, state, depths = given.images, given.state, given.depths
            if images and wanted.cameras:  # under the policy's names, as the newest frames are
                images = matching.name_images(self.meta, images, self._camera_map_of(call))
            if depths and wanted.depths:
                depths = matching.name_depths(self.meta, depths, self._camera_map_of(call))
            if (wanted.cameras and not images) or (wanted.state and not state) or (wanted.depths and not depths):
                history = self._history(topics, reset_s) if history is None else history
                if len(history) <= len(steps):
                    break
                stored = _inputs(wanted, history[-1 - len(steps)])
                images, state, depths = images or stored.images, state or stored.state, depths or stored.depths
            steps.insert(0, Inputs(images=images, state=state, depths=depths))
        return steps

    def _history(self, topics: Mapping[str, Topic], reset_s: float) -> list[dict[str, Message]]:
        """Earlier steps, oldest first, back to the first for which a topic has nothing near enough."""
        if not self.meta.history_hz:
            raise BusError(
                "bad_setting", "the policy looks back, at a rate nobody knows: give the node --set chunk_hz="
            )
        steps: list[dict[str, Message]] = []
        for back in range(1, self.meta.history):
            step_s = 1 / self.meta.history_hz
            step = {}
            for name, topic in topics.items():
                target_s = topic.newest.captured_s - back * step_s
                nearest = min(topic.history, key=lambda stored: abs(stored.message.captured_s - target_s))
                is_near = abs(nearest.message.captured_s - target_s) <= _HISTORY_TOLERANCE_STEPS * step_s
                if not is_near or nearest.arrived_s < reset_s:
                    return steps
                step[name] = nearest.message
            steps.insert(0, step)
        return steps


def _inputs(wanted: Wanted, messages: Mapping[str, Message]) -> Inputs:
    return Inputs(
        images={ours: image for ours, name in wanted.cameras.items() if (image := messages[name].image)},
        state=messages[wanted.state].state if wanted.state else None,
        depths={ours: depth for ours, name in wanted.depths.items() if (depth := messages[name].depth)} or None,
    )
