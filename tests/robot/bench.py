"""A toy robot and scripted policies, joined by the real loop on an injected clock."""

import math

import numpy as np

from benchmarks.virtual import Clock, VirtualNodes
from nori_bus import Adapter, BusError, Driver, Meta, Reading
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.config.profile import JointLimits, Profile
from nori_bus.robot.sources.player import Playback
from nori_bus.wire.matching import short_joint_name

JOINTS = ("lift", "gripper")


def profile_for(joints, units=None, **fields):
    fields = {"min": -1000, "max": 1000, "max_speed": 300, "tolerance": 10, "max_error": 30, **fields}
    return Profile(version=1, units=units, joints=dict.fromkeys(map(short_joint_name, joints), JointLimits(**fields)))


class Toy(Driver):
    """It follows its targets after `lag_s`, but for the joints in `stuck`, which read what that says."""

    def __init__(self, clock, joints=JOINTS, velocity_joints=(), cameras=(), lag_s=0.0, pose=None):
        self.joints, self.velocity_joints, self.cameras = joints, velocity_joints, cameras
        self.pose = dict.fromkeys(joints, 0.0) | (pose or {})
        self.stuck, self.commands = {}, []
        self._clock, self._lag_s, self._last_s = clock, lag_s, 0.0

    def observe(self):
        elapsed_s, self._last_s = self._clock() - self._last_s, self._clock()
        share = 1 - math.exp(-elapsed_s / self._lag_s) if self._lag_s else 1
        for joint, target in self.commands[-1][1].items() if self.commands else ():
            self.pose[joint] += share * (target - self.pose[joint])
        images = {camera: np.full((8, 8, 3), 40 * at, np.uint8) for at, camera in enumerate(self.cameras, 1)}
        return Reading(state=self.pose | self.stuck, images=images)

    def apply(self, targets):
        self.commands.append(("apply", dict(targets)))

    def hold(self, targets):
        self.commands.append(("hold", dict(targets)))


def ramp(observation, rows=30, step=1.0):
    return observation.state + step * np.arange(1, rows + 1)[:, np.newaxis]


class Policy(Adapter):
    def __init__(self, act, meta):
        self.act, self.meta = act, meta


def policy(act=ramp, **meta):
    meta = Meta(**{"chunk_hz": 30, "horizon": 300, "joints": JOINTS, "checkpoint": "one", **meta})
    return Runner(build_adapter(f"{__name__}:Policy", {"act": act, "meta": meta}))


class Faulty(VirtualNodes):
    """`runner = None` is a dead node, which calls go on dialling. `tamper` changes a chunk on its way."""

    def __init__(self, runner, clock, latency_s):
        super().__init__(runner, clock, latency_s)
        self.tamper = lambda chunk: None
        self._dialling = {}

    @property
    def meta(self):
        return self.runner and self.runner.meta

    def send(self, call, own_cameras=()):
        self._dialling[call] = self.clock() + call.timeout_s
        self._dial()

    def answers(self):
        for call in () if self.runner else self.open:
            self.open[call] = self.clock(), BusError("unreachable", "the link was lost")
        self._dial()
        return super().answers()

    def answer(self, call):
        self.tamper(chunk := super().answer(call))
        return chunk

    def _dial(self):
        for call, deadline_s in list(self._dialling.items()):
            if self.runner:
                super().send(call)
            elif self.clock() >= deadline_s:
                self.open[call] = deadline_s, BusError("unreachable", "no connection")
            else:
                continue
            del self._dialling[call]


class Bench:
    def __init__(
        self, runner=None, latency_s=0.1, *, arms=(), profile=None, toy=None, cameras=None, driver=Toy, **playback
    ):
        self.clock, self.latency_s = Clock(), latency_s
        self.toy = driver(self.clock, **(toy or {}))
        self.nodes = Faulty(runner or policy(), self.clock, self._next_latency_s)
        profile = profile or profile_for(self.toy.joints)
        self.loop, self.policy = self.nodes.robot(self.toy, arms or [Arm()], Playback(**playback), profile, cameras)
        self.latch, self.report = self.nodes.latch, self.loop.report
        self.ticks = []
        self.loop.listeners.append(self.ticks.append)

    def play(self, duration_s):
        return [self.loop.follow(self.policy) for _ in range(round(duration_s * self.policy.playback.rate_hz))]

    def play_until(self, condition, limit_s=60):
        end_s = self.clock() + limit_s
        while not condition(tick := self.loop.follow(self.policy)):
            assert self.clock() < end_s, "the condition never came true"
        return tick

    def sent(self, joint="lift", ticks=None):
        return np.array([tick.sent[joint] for tick in ticks or self.ticks if tick.sent])

    def played(self, joint="lift"):
        return self.sent(joint, [tick for tick in self.ticks if tick.played])

    def said(self, kind):
        return [event.text for tick in self.ticks for event in tick.events if event.kind == kind]

    def calls(self):
        return [call for tick in self.ticks for call in tick.calls]

    def _next_latency_s(self):
        return next(self.latency_s) if hasattr(self.latency_s, "__next__") else self.latency_s
