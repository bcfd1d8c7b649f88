"""The robot's real loop and a real adapter on an injected clock, with nothing between them but a delay.

A run takes only the time that its arithmetic needs, and gives the same result on any machine under any load.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast

from nori_bus import BusError, Chunk, Driver, Image, Meta
from nori_bus.client.inputs import to_state
from nori_bus.client.latch import Latch
from nori_bus.policy.runner import Runner
from nori_bus.robot.app import Robot, build, limits_for
from nori_bus.robot.cameras import Cameras
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.config.profile import Profile
from nori_bus.robot.control import clock
from nori_bus.robot.control.hardware import Hardware
from nori_bus.robot.control.tick import PlannedCall
from nori_bus.robot.sources.nodes import Answers, Nodes
from nori_bus.robot.sources.player import Playback
from nori_bus.wire.images import ImageLike
from nori_bus.wire.messages import Call, Source


class Clock(clock.Clock):
    def __init__(self) -> None:
        self.now_s = self.asleep_s = 0.0

    def __call__(self) -> float:
        return self.now_s

    def sleep(self, duration_s: float) -> None:
        self.now_s += duration_s

    def suspended_s(self) -> float:
        asleep_s, self.asleep_s = self.asleep_s, 0.0
        return asleep_s


class Topics:
    """The publishing half of a client: the last state and frames, and all other data."""

    round_trip_s = None
    policy = ""

    def __init__(self) -> None:
        self.states: dict[str, tuple[Mapping[str, float], float]] = {}
        self.images: dict[str, ImageLike] = {}
        self.data: dict[str, list[Any]] = defaultdict(list)

    def publish_state(self, state: Mapping[str, float], *, topic: str = "state", captured_s: float) -> None:
        self.states[topic] = state, captured_s

    def publish_image(self, camera: str, image: ImageLike, *, captured_s: float) -> None:
        self.images[camera] = image

    def publish(self, topic: str, data: Any, *, captured_s: float | None = None) -> None:
        self.data[topic].append(data)


class VirtualNodes:
    """Stands in for `Nodes`. Each call sees the newest topics, and its answer comes `latency_s()` later."""

    standbys = ()

    def __init__(self, runner: Runner, clock: Clock, latency_s: Callable[[], float]) -> None:
        self.runner, self.clock, self.latency_s = runner, clock, latency_s
        self.latch, self.bus = Latch(confirms=True), Topics()
        self.open: dict[PlannedCall, tuple[float, Chunk | BusError]] = {}  # with when each answer is due
        self._memories: dict[str, dict[str, Any]] = defaultdict(dict)

    @property
    def meta(self) -> Meta | None:
        return self.runner.meta

    def robot(
        self,
        driver: Driver,
        arms: Sequence[Arm],
        playback: Playback,
        profile: Profile | None = None,
        cameras: Cameras | None = None,
    ) -> Robot:
        hardware, limits = Hardware(driver, clock=self.clock), limits_for(driver, profile)
        return build(hardware, limits, cast(Nodes, self), self.runner.meta, arms, playback, cameras=cameras)

    def off_tick(self, work: Callable[[], None]) -> None:
        work()

    aside = off_tick

    def send(self, call: PlannedCall, own_cameras: Collection[str] = ()) -> None:
        if (latency_s := self.latency_s()) > call.timeout_s:
            self.open[call] = self.clock() + call.timeout_s, BusError("timeout", f"no answer in {call.timeout_s:g} s")
            return
        try:
            self.open[call] = self.clock() + latency_s, self.answer(call)
        except BusError as error:
            self.open[call] = self.clock() + latency_s, error

    def answers(self) -> Answers:
        due = [call for call, (due_s, _) in self.open.items() if due_s <= self.clock() + 1e-9]
        return {call: self.open.pop(call)[1] for call in due}

    def answer(self, call: PlannedCall) -> Chunk:
        if call.reset_first:
            self._memories[call.session] = {}
        state, captured_s = self.bus.states[call.state_topic]
        request = Call(
            timeout_s=call.timeout_s,
            instruction=call.task,
            continuation=call.continuation,
            images={camera: Image.of(image) for camera, image in self.bus.images.items()},
            state=to_state(state),
        )
        chunk = self.runner.run(self.runner.arrange(request, call.cameras), self._memories[call.session])
        assert isinstance(chunk, Chunk)
        chunk.sources = [Source(topic=f"robot/{call.state_topic}", sender="", seq=0, captured_s=captured_s, age_s=0.0)]
        return chunk
