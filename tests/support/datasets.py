"""LeRobot datasets, by LeRobot's own loader and writer, and runs of `nori-bus robot` to make them from."""

from itertools import count

import numpy as np
from msgspec.structs import replace

from nori_bus import Image
from tests.support.bus import solid
from tests.support.recordings import message, write

NAMES = ("shoulder.pos", "elbow.pos")
POLICY, HUMAN = ("playing", "policy"), ("playing", "human")
HOLD, APPROACH, STOP, RETURN = ("holding", "none"), ("returning", "human"), ("stopped", "none"), ("returning", "none")


def load(folder, **options):
    from lerobot.datasets import LeRobotDataset

    return LeRobotDataset(str(folder), folder, **options)


def column(dataset, name):
    return np.array([row.numpy() for row in dataset.hf_dataset[name]])


def demonstrate(folder, hardware, *, fps=30, robot_type="so_follower", frames=4, **options):
    """An episode, by the calls that `lerobot-record` makes. `hardware` is a robot's `observation_features`."""
    from lerobot.datasets import LeRobotDataset
    from lerobot.utils.feature_utils import build_dataset_frame, hw_to_dataset_features

    joints = {name: kind for name, kind in hardware.items() if kind is float}
    features = hw_to_dataset_features(joints, "action") | hw_to_dataset_features(hardware, "observation")
    dataset = LeRobotDataset.create("lab/demos", fps, features, folder, robot_type=robot_type, **options)
    values = {
        name: -1.0
        if kind is float
        else np.full(kind, 255 if kind[2] == 3 else 500, np.uint8 if kind[2] == 3 else np.uint16)
        for name, kind in hardware.items()
    }
    for _ in range(frames):
        frame = build_dataset_frame(features, values, "observation") | build_dataset_frame(features, values, "action")
        dataset.add_frame({**frame, "task": "shown"})
    dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return folder


class Ticks:
    """A run's messages. At tick n the frame's red, the shoulder and its action less 100 are all n."""

    def __init__(self, run="run1", start_s=0.0, *, size=None, depth=None, **status):
        self.messages, self.now_s, self.number, self.tick = [], start_s, 0, 0
        self.period_s, self.observe_s = 1 / 30, 0.003
        self._run, self._size, self._depth, self._seq = run, size, depth, count(1)
        self._status = {"rate_hz": 30, "robot_type": "so_follower", **status}

    def say(self, topic, after_s=0.0, **content):
        said = message(f"arm1/{topic}", self.now_s + after_s, next(self._seq), **content)
        self.messages.append(replace(said, sender=self._run))

    def do(self, doing, ticks, event=None):
        for at in range(ticks):
            self.now_s += self.period_s
            self.say("state", state=dict(zip(NAMES, (self.tick, 0.5), strict=True)))
            if self._size:
                self.say("camera/top", image=Image.of(solid((self.tick % 256, 0, 0), *self._size), "raw"))
            if self._depth:
                self.say("depth/top", depth=self._depth(self.tick))
            self.say("actions", self.observe_s, data=dict(zip(NAMES, (100.0 + self.tick, 0.5), strict=True)))
            status = {"motion": doing[0], "by": doing[1], "episode": self.number, **self._status}
            self.say("motion", self.observe_s, data=status)
            if event and not at:
                self.say("events", self.observe_s, data={"kind": event, "text": ""})
            self.tick += 1
        return self

    def episode(self, success, *parts, **fields):
        """Each part is the arguments of `do`. Three ticks of the way back follow."""
        self.number += 1
        for part in parts or [(POLICY, 4)]:
            self.do(*part)
        return self.mark(success, **fields).do(RETURN, 3)

    def mark(self, success, **fields):
        mark = {"episode": self.number, "success": success, "run": self._run, "task": "reach", **fields}
        self.say("episodes", self.observe_s, data=mark)
        return self

    def write(self, path, part=slice(None)):
        return write(path, self.messages[part])
