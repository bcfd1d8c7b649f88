"""What a robot says on the bus at each tick: what it sensed, then its asks for chunks, then what it did."""

import math
from dataclasses import replace

from nori_bus.robot.control.tick import Tick
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.wire.images import Image, shrunk

_REPORT_EVERY_S = 1.0


class RobotTopics:
    def __init__(self, policy: PolicySource, max_side_px: int | None) -> None:
        self._policy, self._max_side_px = policy, max_side_px
        self._sensed_s = self._report_due_s = -math.inf

    def __call__(self, tick: Tick) -> None:
        if tick.motion == "stopped" and tick.sensed_s == self._sensed_s:
            return  # the last hold repeats a reading
        self._sensed_s = tick.sensed_s
        self._publish_senses(tick)
        for ask in tick.asks:
            self._policy.nodes.send(ask)
        self._publish_doings(tick)

    def _publish_senses(self, tick: Tick) -> None:
        bus, reading = self._policy.nodes.bus, tick.reading
        bus.publish_state(reading.state, captured_s=tick.sensed_s)
        for arm in self._policy.arms.values():
            if (binding := arm.binding).state_topic != "state":
                bus.publish_state(binding.to_policy(reading.state), topic=binding.state_topic, captured_s=tick.sensed_s)
        frames = {}
        for camera, image in reading.images.items():
            frames[camera] = Image.of(image if self._max_side_px is None else shrunk(image, self._max_side_px))
            bus.publish_image(camera, frames[camera], captured_s=reading.captured_s.get(camera, tick.sensed_s))
        tick.reading = replace(reading, images=frames)  # so that no later listener encodes them again

    def _publish_doings(self, tick: Tick) -> None:
        bus, policy = self._policy.nodes.bus, self._policy
        if tick.sent:
            bus.publish("actions", tick.sent, captured_s=tick.now_s)
            status = {
                "motion": tick.motion,
                "episode": tick.episode,
                "age_s": max((tick.now_s - played.observed_s for played in tick.played.values()), default=None),
                "max_age_s": policy.playback.max_age_s,
            }
            bus.publish("motion", status, captured_s=tick.now_s)
        for event in tick.events:
            bus.publish("events", vars(event), captured_s=tick.now_s)
        if tick.now_s >= self._report_due_s:
            self._report_due_s = tick.now_s + _REPORT_EVERY_S
            bus.publish("player", {"motion": tick.motion, **policy.report.as_data()}, captured_s=tick.now_s)
