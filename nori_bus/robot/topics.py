"""What a robot says on the bus: what it sensed, then its calls for chunks, then what it did.

The tick only hands itself over, and another thread does the rest. If that falls behind, it skips to each camera's
newest frame and loses nothing else. So a call always follows the frames of its tick, or newer ones.
"""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nori_bus.errors import printable
from nori_bus.process.throttle import Throttle
from nori_bus.robot.cameras import Cameras
from nori_bus.robot.control.tick import Event, Listener, Tick
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image

log = logging.getLogger(__name__)

_MAX_WAITING_TICKS = 4096
_REPORT_EVERY_S = 1.0
_CLAIM_EVERY_S = 0.5  # the standbys hear the state too, so that they refuse a second robot under this name
_REPEAT_ERROR_AFTER_S = 10.0


class RobotTopics:
    """A listener. `recorders` get each tick after it, off the control thread and with its frames encoded."""

    def __init__(self, policy: PolicySource, cameras: Cameras, recorders: Sequence[Listener]) -> None:
        self._policy, self._nodes, self._cameras, self._recorders = policy, policy.nodes, cameras, recorders
        self._waiting: deque[Tick] = deque(maxlen=_MAX_WAITING_TICKS)
        self._is_scheduled = False
        self._sensed_s: float | None = None
        self._warnings: list[str] = []
        self._claims = Throttle(_CLAIM_EVERY_S)
        self._reports, self._errors = Throttle(_REPORT_EVERY_S), Throttle(_REPEAT_ERROR_AFTER_S)

    def __call__(self, tick: Tick) -> None:
        self._waiting.append(tick)
        if not self._is_scheduled:
            self._is_scheduled = True
            self._nodes.off_tick(self._publish_waiting)

    def _publish_waiting(self) -> None:
        self._is_scheduled = False
        ticks = [self._waiting.popleft() for _ in range(len(self._waiting))]
        newest_image = {camera: tick for tick in ticks for camera in tick.reading.images}
        newest_depth = {camera: tick for tick in ticks for camera in tick.reading.depths}
        ticks = [self._publish_frames(tick, _its(tick, newest_image), _its(tick, newest_depth)) for tick in ticks]
        for tick in ticks:
            with self._logging_errors(tick):
                self._publish_state(tick)
        for tick in ticks:
            with self._logging_errors(tick):
                for call in tick.calls:
                    self._nodes.send(call, self._cameras.names)
                self._publish_doings(self._with_warnings(tick))
            for recorder in self._recorders:
                with self._logging_errors(tick):
                    recorder(tick)

    def _publish_frames(self, tick: Tick, cameras: Sequence[str], depth_cameras: Sequence[str]) -> Tick:
        """A copy of the tick, with only the frames that were published."""
        reading, images, depths = tick.reading, dict[str, Image](), dict[str, Depth]()
        for camera in cameras:
            with self._cameras.blamed(camera, tick.now_s):
                image = self._cameras.encode(camera, reading.images[camera], tick.sensed_s)
                self._nodes.bus.publish_image(camera, image, captured_s=reading.captured_s.get(camera, tick.sensed_s))
                images[camera] = image
        for camera in depth_cameras:
            with self._cameras.blamed(name := f"{camera} (depth)", tick.now_s):
                depth = self._cameras.encode_depth(name, reading.depths[camera], tick.sensed_s)
                self._nodes.bus.publish_depth(camera, depth, captured_s=reading.captured_s.get(camera, tick.sensed_s))
                depths[camera] = depth
        return replace(tick, reading=replace(reading, images=images, depths=depths), events=list(tick.events))

    def _publish_state(self, tick: Tick) -> None:
        if tick.sensed_s == self._sensed_s:  # the driver gave no new reading
            return
        self._sensed_s, bus, state = tick.sensed_s, self._nodes.bus, tick.reading.state
        bus.publish_state(state, captured_s=tick.state_captured_s)
        for standby in self._nodes.standbys if self._claims.allows(tick.now_s) else ():
            standby.publish_state(state, captured_s=tick.state_captured_s)
        for arm in self._policy.arms.values():
            if (binding := arm.binding).state_topic != "state":
                bus.publish_state(binding.to_policy(state), topic=binding.state_topic, captured_s=tick.state_captured_s)

    def _with_warnings(self, tick: Tick) -> Tick:
        if (warnings := list(self._cameras.frozen.values())) != self._warnings:
            self._nodes.latch.set_warnings(warnings)
            for warning in (warning for warning in warnings if warning not in self._warnings):
                log.warning("%s", warning)
                tick.events.append(Event("warning", warning))
            self._warnings = warnings
        return tick

    def _publish_doings(self, tick: Tick) -> None:
        bus, policy = self._nodes.bus, self._policy
        for mark in tick.marks:
            bus.publish("episodes", mark.data, captured_s=mark.at_s)
        if tick.sent:
            bus.publish("actions", tick.sent, captured_s=tick.now_s)
            status = {
                **tick.status,
                "age_s": max((tick.now_s - played.observed_s for played in tick.played.values()), default=None),
                "max_age_s": policy.playback.max_age_s,
            }
            bus.publish("motion", status, captured_s=tick.now_s)
        for event in tick.events:
            bus.publish("events", vars(event), captured_s=tick.now_s)
        if self._reports.allows(tick.now_s):
            bus.publish("player", {"motion": tick.motion, **policy.report.as_data()}, captured_s=tick.now_s)

    @contextmanager
    def _logging_errors(self, tick: Tick) -> Iterator[None]:
        """Nobody waits on this thread, so it must speak for itself."""
        try:
            yield
        except Exception as error:
            if self._errors.allows(tick.now_s):
                log.error("a tick was not published or recorded whole: %s", printable(str(error)))


def _its(tick: Tick, newest: Mapping[str, Tick]) -> list[str]:
    return [camera for camera in newest if newest[camera] is tick]
