"""The second pass: a bag's messages as those of a recording, one at a time.

An episode ends where the task changes, where nothing was recorded for a while, and where the bag's clock was set back.
"""

import heapq
import math
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from nori_bridges.ros2 import cdr, pictures
from nori_bridges.ros2.bags.bag import Bag
from nori_bridges.ros2.bags.fitting import Fitted
from nori_bridges.ros2.bags.rows import ActionRows, Row, StateRows
from nori_bridges.ros2.bags.storage import Stored, payload
from nori_bridges.ros2.bags.survey import LATE_S, Survey
from nori_bridges.ros2.map import DEFAULT_RATE_HZ
from nori_bridges.ros2.stamps import CLOCK_TOPIC, SimulatedClock, recorded_capture_s
from nori_bridges.ros2.values import JOINT_TYPES, TWIST_TYPES, Translator
from nori_bus import BusError, Depth, Image, Message, State, printable
from nori_bus.sdk.limits import MAX_INSTRUCTION_CHARS

PAUSE_S = 2.0
_MAX_TIME_S = 2**32
_MAX_START_DELAY_S = 60.0  # a trajectory stamped further ahead is on another clock


def in_time_order(bag: Bag, survey: Survey, topics: set[str], on_progress: Callable[[float], None]) -> Iterator[Stored]:
    def on(wanted: set[str], on_progress: Callable[[float], None]) -> Iterator[Stored]:
        return (message for message in bag.messages(on_progress) if message.topic in wanted)

    if not survey.is_by_topic:
        yield from on(topics, on_progress)
        return
    total = sum(topic.messages for name, topic in survey.topics.items() if name in topics)
    passes = [on({topic}, lambda done: None) for topic in sorted(topics & survey.topics.keys())]
    for done, message in enumerate(heapq.merge(*passes, key=attrgetter("logged_s"))):
        on_progress(done / total)
        yield message


class Converter:
    def __init__(
        self, fitted: Fitted, write: Callable[[Message], None], robot: str, task: str, encoding: Literal["jpeg", "raw"]
    ) -> None:
        """A `task` takes the place of any in the bag."""
        self.written: Counter[str] = Counter()  # by our topic
        self.refused: dict[str, tuple[int, str]] = {}  # by the bag's topic: how many, and why the first was
        self.topics = {*fitted.topics, CLOCK_TOPIC, *(() if task else [fitted.map.task_topic])}
        self.episode = 0
        self._fitted, self._map, self._write, self._robot = fitted, fitted.map, write, robot
        self._task, self._encoding, self._run = task, encoding, secrets.token_hex(8)
        self._rate_hz, self._simulated = self._map.rate_hz or DEFAULT_RATE_HZ, SimulatedClock()
        # A bag holds what there was, so only a value that has stopped, and not one that is slow, leaves a hole.
        patience_s = self._map.silent_after_s or PAUSE_S
        self.state = StateRows(dict.fromkeys(fitted.state_topics, patience_s))
        self._actions = ActionRows(fitted.action_names, fitted.velocities, self.state.values, self._rate_hz)
        self._now_s = self._began_s = self._tick_s = -math.inf
        self._shift_s = 0.0  # keeps our time going forward
        self._last_s: dict[str, float] = {}
        self._status: dict[str, Any] = {"motion": "playing"}
        if any(one.type_name in JOINT_TYPES for one in fitted.state + fitted.actions):
            self._status["units"] = self._map.units
        rotations = {names: form for one in fitted.actions for names, form in one.rotations.items()}
        kinds = {name: "velocity" for name in fitted.action_names if name in fitted.velocities}
        stated = {
            "rate_hz": self._map.rate_hz,
            "robot_type": self._map.robot_type,
            "rotations": rotations,
            "action_kinds": kinds,
        }
        self._status |= {key: value for key, value in stated.items() if value}

    def convert(self, messages: Iterable[Stored]) -> None:
        for stored in messages:
            try:
                self._take(stored)
            except BusError as error:
                if error.code == "bad_output":  # the disk
                    raise
                count, why = self.refused.get(stored.topic, (0, error.message))
                self.refused[stored.topic] = count + 1, why
        self._end_episode()

    def _take(self, stored: Stored) -> None:
        topic, type_name, logged_s, _ = stored
        if type_name != self._fitted.types.get(topic) or not 0 <= logged_s < _MAX_TIME_S - self._shift_s:
            raise BusError("bad_input", f"it is a {printable(type_name, 80)} of the time {logged_s:.0f} s")
        message = cdr.read(type_name, payload(stored))
        stamp_s = 0.0 if self._map.stamps != "auto" else cdr.seconds(message.get("stamp"))
        if topic == CLOCK_TOPIC:
            return self._simulated.hear(cdr.seconds(message["stamp"]), logged_s)
        if topic == self._map.task_topic:
            return self._set_task(message["data"])
        self._advance(logged_s)
        captured_s = recorded_capture_s(stamp_s, logged_s, self._simulated) + self._shift_s
        for name in (name for name, its in self._map.cameras.items() if its == topic):
            self._emit(f"camera/{name}", captured_s, image=Image.of(pictures.colour_frame(message), self._encoding))
        for name in (name for name, its in self._map.depth.items() if its == topic):
            self._emit(f"depth/{name}", captured_s, depth=Depth.of(pictures.depth_frame(message)))
        for translator in (one for one in self._fitted.state if one.entry.topic == topic):
            self._emit_state(self.state.take(translator.read(message), captured_s, self._now_s))
        for translator in (one for one in self._fitted.actions if one.entry.topic == topic):
            self._command(translator, message, logged_s)

    def _command(self, translator: Translator, message: cdr.Fields, logged_s: float) -> None:
        if not (waypoints := translator.waypoints(message)):
            return self._actions.halt([column.name for column in translator.columns], self._now_s)
        if translator.type_name == cdr.TRAJECTORY and (stamp_s := cdr.seconds(message["stamp"])):
            delays_s = (stamp_s - now_s for now_s in (logged_s, self._simulated.now_s) if now_s is not None)
            delay_s = next((delay_s for delay_s in delays_s if 0 < delay_s < _MAX_START_DELAY_S), 0.0)
            waypoints = [point._replace(after_s=point.after_s + delay_s) for point in waypoints]
        self._emit_actions(self._actions.take(waypoints, self._now_s, times_out=translator.type_name in TWIST_TYPES))

    def _set_task(self, text: str) -> None:
        if len(text) > MAX_INSTRUCTION_CHARS:
            raise BusError("too_large", f"a task has at most {MAX_INSTRUCTION_CHARS} characters")
        if self._task and text != self._task:
            self._end_episode()
        self._task = text

    def _advance(self, logged_s: float) -> None:
        if (now_s := logged_s + self._shift_s) < self._now_s - LATE_S:
            self._shift_s += self._now_s + PAUSE_S - now_s
            self._end_episode()
        elif now_s > self._now_s + PAUSE_S:
            self._end_episode()
        self._now_s = max(self._now_s, logged_s + self._shift_s)
        if self._began_s == -math.inf:
            self._began_s, self._tick_s, self.episode = self._now_s, self._now_s, self.episode + 1
        self._emit_state(self.state.until(self._now_s))
        self._emit_actions(self._actions.until(self._now_s))
        while self._tick_s <= self._now_s:
            self._emit("motion", self._tick_s, data={**self._status, "episode": self.episode})
            self._tick_s += 1 / self._rate_hz

    def _end_episode(self) -> None:
        if self._began_s == -math.inf:
            return
        self._emit_state(self.state.until(math.inf))
        self._emit_actions(self._actions.finish(self._now_s))
        self._emit("motion", self._now_s, data={**self._status, "episode": self.episode})
        mark = {"episode": self.episode, "success": None, "duration_s": self._now_s - self._began_s}
        self._emit("episodes", self._now_s, data={**mark, "task": self._task, "run": self._run})
        self._began_s = -math.inf

    def _emit_state(self, rows: Iterable[Row]) -> None:
        for time_s, values in rows:
            with np.errstate(over="ignore"):
                numbers = np.array(list(values.values()), np.float32)
            if np.isfinite(numbers).all():
                self._emit("state", time_s, state=State(values=numbers, names=tuple(values)))

    def _emit_actions(self, rows: Iterable[Row]) -> None:
        for time_s, values in rows:
            self._emit("actions", time_s, data=values)

    def _emit(self, name: str, time_s: float, **content: Any) -> None:
        topic = f"{self._robot}/{name}"
        time_s = self._last_s[topic] = max(time_s, self._last_s.get(topic, 0.0))
        self._write(Message(topic=topic, sender=self._run, seq=self.written[topic] + 1, captured_s=time_s, **content))
        self.written[topic] += 1
