"""Recordings of a robot's run: two that the first release made, and made-up ones."""

import os
import time
from contextlib import contextmanager
from itertools import count
from unittest import mock

import numpy as np
import PIL.Image
from msgspec.structs import replace

from nori_bus import Image
from nori_bus.recording.writer import RecordingWriter
from tests.support.recordings import SAMPLE, message, write

# One run, as `record` and the flight recorder saw it. The robot logged a success and two episodes that ran out of
# time, and 16 starved ticks. Episode 2 was stopped at 19:31:10.15 UTC, where the flight record ends.
FIRST_RELEASE_RUN = SAMPLE.with_name("first-release-run.mcap")
FIRST_RELEASE_FLIGHT = SAMPLE.with_name("first-release-flight.mcap")


class Script:
    """Builds a run's messages, at 10 ticks a second."""

    def __init__(self, run="run1", robot="arm1", start_s=0.0):
        self.messages, self.now_s, self.number = [], start_s, 0
        self._run, self._robot, self._seq = run, robot, count(1)

    def say(self, topic, data=None, **content):
        said = message(f"{self._robot}/{topic}", self.now_s, next(self._seq), data=data, **content)
        self.messages.append(replace(said, sender=self._run))

    def ticks(self, ticks, motion="playing", **fields):
        for _ in range(ticks):
            self.now_s += 0.1
            self.say("motion", {"motion": motion, "episode": self.number, **fields})

    def event(self, kind, text=""):
        self.say("events", {"kind": kind, "text": text, "session": ""})

    def mark(self, success, **fields):
        self.say("episodes", {"episode": self.number, "success": success, "run": self._run, **fields})

    def episode(self, success, ticks=2, **fields):
        self.number += 1
        self.ticks(ticks)
        self.mark(success, **{"duration_s": ticks / 10, **fields})
        return self

    def write(self, path, part=slice(None)):
        return write(path, self.messages[part])


def an_hour(path, joints=14, frame_every_ticks=1):
    """30 Hz with two noisy 640x480 cameras, 60 episodes, and a stop in every other. Joint 0 spikes at 1234.5 s."""
    random, script = np.random.default_rng(0), Script()
    frames = [Image.of(_texture(random), quality=80) for _ in range(8)]
    names, phases = [f"joint_{at}" for at in range(joints)], random.uniform(0, 6, joints)
    with RecordingWriter(path) as writer:
        for tick in range(108_000):
            script.now_s, script.number, into = tick / 30 + random.uniform(0, 0.002), tick // 1800 + 1, tick % 1800
            is_stopped = script.number % 2 == 0 and 900 <= into < 990
            target = 60 * np.sin(tick / 50 + phases) + random.normal(0, 0.2, joints)
            state = target + random.normal(0, 0.5, joints)
            state[0] = 500 if tick == 37_035 else state[0]
            script.say("state", state=dict(zip(names, state, strict=True)))
            for topic in ("actions",) if is_stopped else ("actions", "actions/model", "actions/calibrated"):
                script.say(topic, dict(zip(names, (target + (topic == "actions") * phases / 9).tolist(), strict=True)))
            script.say("motion", {"motion": "stopped" if is_stopped else "playing", "episode": script.number})
            for camera in ("top", "wrist") if tick % frame_every_ticks == 0 else ():
                script.say(f"camera/{camera}", image=frames[random.integers(8)])
            if tick % 15 == 0:
                script.say("chunks", {"task": "fold", "checkpoint": "1", "latency_ms": random.gamma(9, 9)})
            if is_stopped and into == 900:
                script.event("stop", f"stop {script.number // 2}")
            if into == 1799:
                script.mark(script.number % 3 > 0)
            while script.messages:
                writer.write(script.messages.pop(0))
    return path


def _texture(random):
    coarse = PIL.Image.fromarray(random.integers(0, 256, (15, 20, 3), np.uint8)).resize((640, 480))
    return (np.asarray(coarse) * 0.95 + random.uniform(0, 12, (480, 640, 1))).astype(np.uint8)


@contextmanager
def in_zone(name):
    """This process's time zone, as the variable TZ names it."""
    try:
        with mock.patch.dict(os.environ, TZ=name):
            time.tzset()
            yield
    finally:
        time.tzset()
