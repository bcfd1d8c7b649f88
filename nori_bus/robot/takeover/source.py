"""Who drives: one key goes from the policy to a pause, to the person, and back. No thread and no clock.

A stop turns a takeover into a pause, so that no resume sets the robot after a leader that nobody holds.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from nori_bus.robot.control.guard import APPROACH_SPEED
from nori_bus.robot.control.limits import Limits, Mask, Values
from nori_bus.robot.control.source import ActionSource, Targets
from nori_bus.robot.control.tick import Event, Tick
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.robot.takeover.device import Device

log = logging.getLogger(__name__)

SILENT_AFTER_S = 0.25
PRESSES_APART_S = 0.75  # longer than a held key takes to repeat: whoever hammers on it wants the robot still
_CAUGHT_UP = 0.25  # of `tolerance`: a hand is never quite still

Phase = Literal["off", "policy", "paused", "human"]  # off: between episodes


class Takeover(ActionSource):
    """It passes on the policy's targets while the policy drives."""

    def __init__(self, device: Device, policy: PolicySource, limits: Limits, key: str = " ") -> None:
        self.key = key
        self.key_name = {" ": "Space", "\t": "Tab"}.get(key, key)
        self.phase: Phase = "off"
        self._device, self._policy, self._limits = device, policy, limits
        self._presses = self._presses_seen = 0  # of the key; and with the device's own
        self._pressed_s = self._took_over_s = -math.inf
        self._skips_takeover = self._is_silent = self._awaits_leader = False
        self._is_approaching = True
        self.is_pressed_now = False  # since the last tick, whether or not it counts

    @property
    def is_engaged(self) -> bool:
        return self.phase in ("paused", "human")

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For one episode, which begins with the policy. Presses from before it do not count."""
        self.phase, self._presses_seen = "policy", self._presses + self._device.presses
        try:
            yield
        finally:
            self.phase, self._device.goal = "off", None

    def press(self) -> None:
        """It takes effect at the next tick. A signal handler may call it."""
        self._presses += 1

    def on_key(self, key: str) -> bool:
        """Whether it has a use for the key."""
        if key == self.key:
            self.press()
        elif key == "p" and self.phase == "paused":
            self._skips_takeover = True
        else:
            return self.phase == "human" and self._device.teleoperator.on_key(key)
        return True

    def listen(self, tick: Tick) -> None:
        device = self._device
        presses, skips_takeover, self._skips_takeover = self._presses + device.presses, self._skips_takeover, False
        if tick.stop and self.phase == "human":
            self._pause(tick)
        self.is_pressed_now = presses != self._presses_seen
        if self.is_pressed_now and self.phase != "off":
            self._on_press(tick)
        elif skips_takeover and self.phase == "paused":
            self._hand_back(tick)
        self._presses_seen, device.reading, device.is_wanted = presses, tick.reading, self.is_engaged
        if not (self.is_engaged and self._awaits_leader):
            device.goal = None
        elif tick.stop:  # a stop is for the leader too
            device.goal = np.full(len(device.drives), np.nan)

    def restart(self) -> None:
        self._is_approaching = True

    def targets(self, tick: Tick, command: Values, elapsed_s: float) -> Targets | None:
        self.by = "human" if self.is_engaged else self._policy.by
        if not self.is_engaged:
            return self._policy.targets(tick, command, elapsed_s)
        device, sample = self._device, self._device.sample
        if self._awaits_leader:
            is_there = device.held is not None and not (np.abs(device.held - command) > 1e-6)[self._is_position].any()
            self._awaits_leader = self.phase != "human" or not is_there
            device.goal = command if self._awaits_leader else None
        if self.phase != "human":
            return None
        if sample is None or tick.now_s - sample.asked_s > SILENT_AFTER_S:
            self._note_silence(tick)
            return None
        self._is_silent = False
        if self._awaits_leader or device.held is not None:
            return None
        if device.teleoperator.is_relative:
            return Targets(self._jogged(sample.values, command, elapsed_s), False, "playing")
        return self._following(sample.values, command, elapsed_s)

    @property
    def _is_position(self) -> Mask:
        return self._device.drives & ~self._limits.is_velocity

    def _on_press(self, tick: Tick) -> None:
        is_hasty, self._pressed_s = tick.now_s - self._pressed_s < PRESSES_APART_S, tick.now_s
        if self.phase == "policy":
            self._pause(tick)
        elif is_hasty:
            log.info("too soon after the last press: wait a second, and press once")
        elif self.phase == "human":
            self._hand_back(tick)
        elif tick.stop:
            log.info("the robot is stopped: resume it before you take over")
        else:
            self.phase, self._took_over_s, self._is_approaching, self._is_silent = "human", tick.now_s, True, False
            tick.events.append(Event("takeover", f"the operator takes over; {self.key_name} hands back"))

    def _pause(self, tick: Tick) -> None:
        self.phase, self._awaits_leader = "paused", self._device.teleoperator.is_actuated
        self._policy.restart()
        self._policy.forget_outage()  # so that the episode's time runs while the person drives
        leader = "the leader moves to the robot's pose; " if self._awaits_leader else ""
        tick.events.append(Event("pause", f"paused: {leader}{self.key_name} takes over, p lets the policy go on"))

    def _hand_back(self, tick: Tick) -> None:
        """The policy's queue and memory went at the pause, so its next call is on what it sees now."""
        self.phase = "policy"
        tick.events.append(Event("handback", "the policy drives again"))

    def _note_silence(self, tick: Tick) -> None:
        self._is_approaching = True
        if not self._is_silent and tick.now_s - self._took_over_s > SILENT_AFTER_S:
            self._is_silent, why = True, f" ({self._device.problem})" if self._device.problem else ""
            tick.events.append(Event("glitch", f"the teleoperator is silent{why}: holding"))

    def _following(self, values: Values, command: Values, elapsed_s: float) -> Targets:
        """The robot closes a gap slowly: at first, after a silence, and whenever the leader is far ahead."""
        limits, is_position = self._limits, self._is_position
        goal = np.where(is_position, limits.inside(values), command)
        gap = limits.space.distance(goal, command)
        if self._is_approaching:
            near = np.maximum(APPROACH_SPEED * limits.max_speed * elapsed_s, _CAUGHT_UP * limits.tolerance)
            self._is_approaching = bool((gap > near).any())
        else:
            self._is_approaching = bool((gap > limits.max_error)[limits.is_arm].any())
        return Targets(values, self._is_approaching, "returning" if self._is_approaching else "playing")

    def _jogged(self, speeds: Values, command: Values, elapsed_s: float) -> Values:
        limits, drives = self._limits, self._device.drives
        share = APPROACH_SPEED * np.clip(np.where(drives, speeds, 0.0), -1, 1)
        moved = limits.space.moved(command, share * np.where(drives, limits.max_speed, 0.0) * elapsed_s)
        velocities = share * np.where(drives & limits.is_velocity, np.where(share < 0, -limits.low, limits.high), 0.0)
        return np.where(limits.is_velocity, velocities, moved)
