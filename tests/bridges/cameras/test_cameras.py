"""`nori-bus bridge cameras` between real sockets and a real node, and its parts on their own."""

import base64
import json
import time
from contextlib import suppress

import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from nori_bridges.cameras import formats
from nori_bridges.cameras.feed import Feed
from nori_bridges.cameras.relay import Relay
from nori_bridges.serving.foreign_clock import ForeignClock
from nori_bus import BusError, Image
from nori_bus.wire.addresses import Address
from tests.support.adapters import Script
from tests.support.bus import eventually, solid
from tests.support.commands import Child, bus_variables, nori_bus
from tests.support.docs import documented_command

RED = solid((255, 0, 0))
JPEG = Image.of(RED).to_jpeg()


def nori_message(name, captured_s):
    return [f"{name} {captured_s:.6f}\n".encode() + JPEG]


def lerobot_message(name, epoch_s, encoded):
    return [json.dumps({"timestamps": {name: epoch_s}, "images": {name: encoded}}).encode()]


def is_red(pixels):
    return np.abs(pixels.astype(int) - RED).max() < 8


class Sender:
    def __init__(self, context, kind=zmq.PUB, port=None):
        self.socket = context.socket(kind)
        self.port = port or self.socket.bind_to_random_port("tcp://127.0.0.1")
        if port:
            self.socket.bind(f"tcp://127.0.0.1:{port}")
        self.address = f"127.0.0.1:{self.port}"

    def send(self, parts):
        with suppress(zmq.Again):
            self.socket.send_multipart(parts, zmq.DONTWAIT)


def rebound(context, port, kind=zmq.PUB):
    with suppress(zmq.ZMQError):
        return Sender(context, kind, port)


@pytest.fixture
def context():
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


def test_a_red_frame_from_each_feed_reaches_the_model_red_and_with_its_age(rig, context):
    encode_image = pytest.importorskip("lerobot.cameras.zmq.image_server").encode_image
    assert not is_red(Image.of(base64.b64decode(encode_image(RED))).to_rgb()), "LeRobot's sender swaps red and blue"
    script = Script(cameras=("wrist", "head", "front"))
    node = script.serve(rig, max_age_s=60, max_skew_s=60)
    nori, lerobot, lekiwi = Sender(context), Sender(context), Sender(context, zmq.PUSH)
    bus = rig.client(node)
    *command, _, _, _, _, rename, names = documented_command("drivers.md", "bridge cameras")
    feeds = ["--nori", nori.address, "--lerobot", lerobot.address, "--lekiwi", lekiwi.address]

    def act():
        nori.send(nori_message("left_wrist", time.monotonic() - 2))
        lerobot.send(lerobot_message("head", time.time() - 4, encode_image(RED)))
        lekiwi.send([b'{"_cams": ["front", "dead"], "x.vel": 0}', base64.b64decode(encode_image(RED)), b""])
        with suppress(BusError):
            return bus.act(state=np.zeros(6))

    with Child(*command, rename, names, *feeds, env=bus_variables(rig, node)) as bridge:
        chunk = bridge.until(act)
    assert all(map(is_red, script.seen[-1].images.values()))
    assert bytes(script.seen[-1].frames["wrist"].data) == JPEG
    ages_s = {source.topic: source.age_s for source in chunk.sources}
    assert ages_s["arm1/camera/wrist"] > 1.9 and ages_s["arm1/camera/head"] > 3.9


class Bench:
    """A relay that the test turns by hand, and a reader of what it publishes."""

    def __init__(self, rig, context, kind, *senders, foreign_clock=False, true_colours=False):
        node = rig.node()
        feeds = [Feed(context, kind, Address.parse(one.address), foreign_clock=foreign_clock) for one in senders]
        self.relay = Relay(rig.client(node), feeds, {}, true_colours=true_colours)
        self._frames = rig.client(node, "eye", "viewer").subscribe("arm1/camera/*")

    def pass_on(self, sender, parts):
        """Sends until a frame comes out, as a PUB socket loses what it sends before a reader has joined."""

        def attempt():
            sender.send(parts)
            self.relay.turn()
            with suppress(BusError):
                return self._frames.get(timeout_s=0.1)

        return eventually(attempt)

    def warning(self, sender, parts, caplog, words):
        eventually(lambda: sender.send(parts) or self.relay.turn() or words in caplog.text)


def test_capture_times_are_kept_exactly_on_one_machine(rig, context):
    sender, captured_s = Sender(context), time.monotonic() - 1
    bench = Bench(rig, context, formats.NORI, sender)
    assert bench.pass_on(sender, nori_message("front", captured_s)).captured_s == pytest.approx(captured_s, abs=0.05)


def test_a_server_with_true_colours_is_passed_on_untouched(rig, context):
    sender = Sender(context)
    bench = Bench(rig, context, formats.LEROBOT, sender, true_colours=True, foreign_clock=True)
    frame = bench.pass_on(sender, lerobot_message("head", 12.0, base64.b64encode(JPEG).decode()))
    assert bytes(frame.image.data) == JPEG


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([b"no header"], "not `NAME TIME`"),
        ([b"front 1.0\nnot a picture"], "not a JPEG"),
        (nori_message("../up", 1), "camera"),
        (nori_message("front", -1e6), "--foreign-clock"),
    ],
)
def test_a_bad_message_is_named_and_costs_only_itself(rig, context, caplog, parts, words):
    sender = Sender(context)
    bench = Bench(rig, context, formats.NORI, sender)
    bench.warning(sender, parts, caplog, words)
    assert bench.pass_on(sender, nori_message("good", time.monotonic())).topic == "arm1/camera/good"


def test_two_feeds_never_share_a_camera(rig, context, caplog):
    first, second = Sender(context), Sender(context)
    bench = Bench(rig, context, formats.NORI, first, second)
    bench.pass_on(first, nori_message("front", time.monotonic()))
    bench.warning(second, nori_message("front", time.monotonic()), caplog, "already comes from")


def test_a_feed_that_restarts_with_another_clock_is_picked_up(rig, context):
    sender = Sender(context)
    bench = Bench(rig, context, formats.NORI, sender, foreign_clock=True)
    bench.pass_on(sender, nori_message("front", 5e5))
    sender.socket.close(linger=0)
    sender, restarted_s = eventually(lambda: rebound(context, sender.port)), time.monotonic()
    eventually(lambda: bench.pass_on(sender, nori_message("front", 3.0)).captured_s >= restarted_s)


@pytest.mark.parametrize("fault", ["a message over the limit", "another kind of socket"])
def test_a_feed_is_dialled_again_after_a_protocol_error(rig, context, monkeypatch, fault):
    monkeypatch.setattr("nori_bridges.cameras.feed.MAX_FRAME_BYTES", 10_000)
    sender = Sender(context, zmq.REP if "socket" in fault else zmq.PUB)
    ended = sender.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    bench = Bench(rig, context, formats.NORI, sender)
    if "socket" in fault:
        eventually(lambda: bench.relay.turn() or ended.poll(0))
        sender.socket.disable_monitor()
        sender.socket.close(linger=0)
        sender = eventually(lambda: rebound(context, sender.port))
    else:
        bench.pass_on(sender, nori_message("first", time.monotonic()))
        sender.send([bytes(20_000)])
        sender.socket.disable_monitor()
    eventually(lambda: bench.pass_on(sender, nori_message("good", time.monotonic())).topic == "arm1/camera/good")


@pytest.mark.parametrize(
    ("kind", "parts"), [(formats.LEKIWI, [b'{"_cams": ["front"]}', JPEG]), (formats.NORI, nori_message("front", 7.0))]
)
def test_a_repeated_frame_keeps_its_first_capture_time_even_over_a_new_connection(rig, context, kind, parts):
    socket_type = zmq.PUSH if kind is formats.LEKIWI else zmq.PUB
    sender = Sender(context, socket_type)
    bench = Bench(rig, context, kind, sender, foreign_clock=True)
    first = bench.pass_on(sender, parts)
    sender.socket.close(linger=0)
    sender = eventually(lambda: rebound(context, sender.port, socket_type))
    assert [bench.pass_on(sender, parts).captured_s for _ in range(3)] == [first.captured_s] * 3


@given(st.floats(-1e9, 1e9), st.lists(st.floats(0, 0.03), min_size=1, max_size=50))
def test_a_foreign_clock_is_right_to_within_the_quickest_delay(offset_s, delays_s):
    clock = ForeignClock()
    for at, delay_s in enumerate(delays_s):
        captured_s = at / 30
        error_s = clock.captured_s(captured_s + offset_s, captured_s + delay_s) - captured_s
        assert -1e-6 <= error_s <= min(delays_s[: at + 1]) + 1e-3


def test_a_backlog_on_a_foreign_clock_shows_as_age():
    clock = ForeignClock()
    clock.captured_s(1000.0, 0.0)
    assert clock.captured_s(1000.1, 3.0) == pytest.approx(0.1, abs=0.01)


@given(st.sampled_from([formats.NORI, formats.LEROBOT, formats.LEKIWI]), st.lists(st.binary(), min_size=1, max_size=3))
def test_any_bytes_are_frames_or_a_named_error(kind, parts):
    try:
        assert all(isinstance(frame, formats.Frame) for frame in kind.parse(parts))
    except BusError as error:
        assert error.code == "bad_input"


def test_the_command_needs_a_feed():
    assert "at least one feed" in nori_bus("bridge", "cameras").stderr
