"""Making and reading recordings, and a policy that heeds everything that a recording must keep."""

import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from nori_bus import Adapter, Depth, Guidance, Image, Message, Meta, Prediction
from nori_bus.cli.main import cli
from nori_bus.recording.reader import Recording
from nori_bus.recording.recorder import QUEUE_DEPTH, Recorder
from nori_bus.recording.writer import RecordingWriter
from nori_bus.wire.messages import State
from tests.support.bus import eventually, solid

SAMPLE = Path(__file__).parents[1] / "recording/samples/version-1.mcap"
HEEDFUL = "tests.support.recordings:Heedful"
START_S = 1_800_000_000.0


class Heedful(Adapter):
    """`shift` is added to the elbow from the state `shift_from` on, as if by retraining."""

    def __init__(self, shift: float = 0.0, shift_from: float = 0.0, horizon: int = 8, fail_from: float = 1e9):
        self._shift, self._shift_from, self._fail_from = shift, shift_from, fail_from
        self.meta = Meta(
            chunk_hz=10,
            horizon=horizon,
            joints=("shoulder", "elbow"),
            units="degrees",
            cameras=("top",),
            history=2,
            supports_rtc=True,
            checkpoint=f"heedful+{shift}",
            runtime={"device": "cpu", "dtype": "float32"},
        )

    def act(self, observation):
        calls = observation.memory["calls"] = observation.memory.get("calls", 0) + 1
        seen = sum(step.images["top"].mean() / 255 + step.state[0] / 100 for step in (*observation.past, observation))
        noise = np.random.default_rng(observation.seed).uniform(0, 0.1, (self.meta.horizon, 2))
        actions = observation.state + seen + noise + calls / 10 + len(observation.instruction) / 100
        actions[:, 1] += self._shift * (observation.state[0] >= self._shift_from)
        if continuation := observation.continuation:
            actions[: continuation.delay + 1] = continuation.actions[: continuation.delay + 1]
        if observation.state[0] >= self._fail_from:
            actions[0, 0] = np.nan
        return Prediction(actions, guidance=continuation and Guidance(applied=True))


def drive(bus, episodes=2, acts=3, guided=True):
    """A robot's run with Heedful. The shoulder is 10 at the first act, 11 at the next, and so on."""
    chunks = []
    for episode in range(episodes):
        bus.reset()
        for act in range(acts):
            step = episode * acts + act
            past = [({"top": solid((step, 0, 0))}, [0, 0])]
            continuation = chunks[-1].continuation(2, 1) if act and guided else None
            inputs = {"images": {"top": solid((0, 20 * step, 0))}, "state": {"elbow": 50, "shoulder": 10 + step}}
            chunks.append(bus.act("reach", **inputs, past=past, continuation=continuation))
    return chunks


def run(name, *arguments, status=0):
    """A command, in this process. Its refusals are raised."""
    result = CliRunner().invoke(cli.get_command(None, name), [*map(str, arguments)], catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


@contextmanager
def recording(rig, node, path, **options):
    """Records until all that the node had at the end of the block is in the file."""
    bus, done = rig.client(node, "ops", "admin"), threading.Event()
    with RecordingWriter(path, **options) as writer, bus.subscribe("*", depth=QUEUE_DEPTH) as subscription:
        recorder = Recorder(bus, writer, excluded=["ops/end"])
        seen, record = threading.Event(), recorder._record
        recorder._record = lambda message: seen.set() if message.topic == "ops/end" else record(message)
        (thread := threading.Thread(target=recorder.run, args=(subscription, done.is_set, lambda: None))).start()
        try:
            yield recorder
            bus.publish("end", 1)
            eventually(seen.is_set)
        finally:
            done.set()
            thread.join()


def message(topic, time_s=0.0, seq=1, *, image=None, state=None, data=None, depth=None):
    if isinstance(state, dict):
        state = State(values=np.array([*state.values()], np.float32), names=tuple(state))
    image = None if image is None else Image.of(image)
    content = {"image": image, "state": state, "data": data, "depth": None if depth is None else Depth.of(depth)}
    return Message(topic=topic, sender="s", seq=seq, captured_s=START_S + time_s, **content)


def write(path, messages, **options):
    """Flushed as the recorder does it, so that the file has several chunks."""
    with RecordingWriter(path, **options) as writer:
        for number, one in enumerate(messages, 1):
            writer.write(one)
            if number % 10 == 0:
                writer.flush()
    return path


def stream(ticks, hz=10, robot="arm1", size=(24, 32)):
    """At tick n the frame's red, the state and the action less 100 are all n."""
    for tick in range(ticks):
        time_s, seq = tick / hz, tick + 1
        yield message(f"{robot}/state", time_s, seq, state={"shoulder": tick, "elbow": -tick})
        yield message(f"{robot}/camera/top", time_s, seq, image=Image.of(solid((tick % 256, 0, 0), *size), "raw"))
        yield message(f"{robot}/actions", time_s + 0.002, seq, data={"shoulder": 100.0 + tick, "elbow": 0.5})


def read(path, topic=None):
    return [entry.message for entry in Recording(path).entries() if topic in (None, entry.message.topic)]
