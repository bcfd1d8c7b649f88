"""Recordings of a robot's run: two that the first release made, and made-up ones."""

from itertools import count

from msgspec.structs import replace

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
