"""One keyed client at its worst, against a node of our own: `python -m tests.faults.floods`.

Each flood gives messages as lists of frames. The flooder sends them as fast as the node takes them, and never
reads a reply.
"""

import contextlib
import os
import random
import select
import sys
import tempfile
import threading
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

import click
import msgpack
import zmq

from nori_bus import BusError
from nori_bus.wire import limits
from tests.faults import gauges, tracer
from tests.support.bus import Rig
from tests.support.plain import plain_socket, send

FLOODER = "flooder"
MAY_GROW_BY_MB = 1500
_GIVE_UP_AT_MB = 4000  # so that an unbounded node does not take the machine with it


def _header(op, **fields):
    return msgpack.packb({"v": 1, "op": op, **fields})


def _image(side, frame=1):
    return {"encoding": "raw", "height": side, "width": side, "frame": frame}


def _message(topic, seq, **content):
    return _header("message", topic=f"{FLOODER}/{topic}", sender="s", seq=seq, captured_s=0.0, offset_s=0.0, **content)


def _subscription():
    return [_header("subscribe", topics=["*"], window_bytes=limits.MAX_WINDOW_BYTES)]


def topics():
    """Large frames on every camera that a robot may have, and it subscribes to them too."""
    pixels = bytes(1400 * 1400 * 3)
    for seq in count():
        if seq % 16 == 0:
            yield _subscription()
        yield [_message(f"camera/c{seq % 64}", seq, image=_image(1400)), pixels]


def topic_names():
    for seq in count():
        if seq % 1000 == 0:
            yield _subscription()
        yield [_message(f"name{seq}", seq, data="x" * 1000)]
        yield [_message(f"state/s{seq}", seq, state={"values": [0] * 5})]


def requests():
    """Each with a frame, a session of its own, and all the time in the world."""
    pixels, state = bytes(512 * 512 * 3), {"values": [0] * len(tracer.JOINTS)}
    for at in count():
        yield [_header("act", id=at, session=f"s{at}", timeout_s=3600, images=[_image(512)], state=state), pixels]
        yield [_header("reset", session=f"r{at}")]


def malformed():
    choice = random.Random(0)
    good = _header("act", timeout_s=1.0, images=[_image(1)], state={"values": [0] * 5})
    while True:
        at = choice.randrange(len(good))
        yield [good[:at] + choice.randbytes(1) + good[at + 1 :], bytes(3)]
        yield [good[:at]]
        yield [choice.randbytes(200)]
        yield [b"\x91" * 5000]  # lists in lists
        yield [b"\xdd\xff\xff\xff\xff"]  # a list that claims four billion items
        yield [_header("act", timeout_s=1.0, images=[_image(2**31)]), bytes(3)]


def oversized():
    frame = bytes(limits.MAX_FRAME_BYTES + 1024)
    while True:
        yield [_header("act", timeout_s=1.0, instruction="x" * 2 * limits.MAX_HEADER_BYTES)]
        yield [_header("act", timeout_s=1.0), *[b"x"] * (4 * limits.MAX_IMAGES)]
        yield [_header("act", timeout_s=1.0), frame]


def largest_requests():
    """Just within the limits, so each is taken in whole."""
    pixels, state = bytes(4096 * 4096 * 3), {"values": [0] * len(tracer.JOINTS)}
    for at in count():
        yield [_header("act", id=at, timeout_s=3600, images=[_image(4096)], state=state), *[pixels] * 5]


def endless_message():
    """libzmq sends nothing of a message until it has all of it, so this one ends, but only after 8 GB."""
    while True:
        yield [bytes(2**22)] * 2048


def endless_small_frames():
    while True:
        yield [bytes(2**14)] * 2**16


FLOODS = (topics, topic_names, requests, malformed, oversized, largest_requests, endless_message, endless_small_frames)


class Outcome(NamedTuple):
    messages: int
    cuts: int  # connections that the node hung up
    before_mb: float
    peak_mb: float
    after_mb: float
    served: int  # calls of another robot
    refused: int
    longest_gap_s: float
    log: str


class _Flooder(threading.Thread):
    def __init__(self, rig, address, flood):
        super().__init__(daemon=True)
        self.messages = self.cuts = 0
        self.is_over = threading.Event()
        self._address, self._keys, self._flood = address, rig.bundle(FLOODER), flood()

    def run(self):
        while not self.is_over.is_set():
            with contextlib.ExitStack() as stack:
                options = {"sndhwm": 4, "rcvhwm": 1, "reconnect_ivl": -1, "linger": 0}
                sock = plain_socket(stack, self._address, self._keys, **options)
                self._pour(sock, _watch_for_hang_up(stack, sock))

    def _pour(self, sock, hang_up):
        while not self.is_over.is_set():
            if hang_up.poll(0):
                self.cuts += 1
                return
            if sock.poll(20, zmq.POLLOUT):
                frames = next(self._flood)
                shared = {id(frame): zmq.Frame(frame) for frame in frames}  # one buffer, however often it is sent
                with contextlib.suppress(zmq.Again):
                    sock.send_multipart([shared[id(frame)] for frame in frames], zmq.DONTWAIT, copy=False)
                    self.messages += 1


def _watch_for_hang_up(stack, sock):
    """It asks the kernel, since libzmq tells of no hang-up while replies lie unread."""
    send(sock, "describe")
    descriptor = os.dup(sock.recv_multipart(copy=False)[0].get(zmq.SRCFD))  # libzmq may close its own
    stack.callback(os.close, descriptor)
    hang_up = select.poll()
    hang_up.register(descriptor, select.POLLRDHUP)
    return hang_up


@contextlib.contextmanager
def _running(flooders):
    for flooder in flooders:
        flooder.start()
    try:
        yield
        assert all(flooder.is_alive() for flooder in flooders), "a flooder failed"
    finally:
        for flooder in flooders:
            flooder.is_over.set()
        for flooder in flooders:
            flooder.join()


def start_node(rig):
    """The age limits are wide, since being served late on a busy machine still counts as being served."""
    flags = ("--kind", "tests.faults.tracer:TracerPolicy", "--max-age-s", "20", "--max-skew-s", "20")
    return rig.process(*flags)


def withstand(rig, node, flood, is_enough, connections=1):
    """Flood until `is_enough(seconds, messages, cuts, served)`, while another robot publishes and asks."""
    pid = node.process.pid
    flooders = [_Flooder(rig, node.address, flood) for _ in range(connections)]

    def totals():
        return sum(flooder.messages for flooder in flooders), sum(flooder.cuts for flooder in flooders)

    served = refused = 0
    longest_gap_s = 0.0
    with rig.client(node, "arm1") as bus:  # the next flood needs the name, however this one ends
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # starts the peak anew
        before_mb = gauges.Holdings.of(pid).memory_mb
        started_s = served_s = time.monotonic()
        with _running(flooders):
            while _peak_mb(pid) < _GIVE_UP_AT_MB and not is_enough(time.monotonic() - started_s, *totals(), served):
                is_served = _is_served(bus, served)
                served, refused = served + is_served, refused + (not is_served)
                longest_gap_s = max(longest_gap_s, time.monotonic() - served_s)
                served_s = time.monotonic() if is_served else served_s
                time.sleep(0.05)
        peak_mb = _peak_mb(pid)
        assert any(_is_served(bus, served) for _ in range(10)), "the node did not recover"
    after_mb, log = gauges.Holdings.of(pid).memory_mb, "\n".join(node.log)
    return Outcome(*totals(), before_mb, peak_mb, after_mb, served, refused, longest_gap_s, log)


def _is_served(bus, number):
    bus.publish_image(tracer.CAMERA, tracer.marked_frame(1, number), encoding="raw")
    bus.publish_state(tracer.marked_state(1, number))
    try:
        row = bus.act(timeout_s=10).actions[0]
    except BusError as error:
        if not error.retryable:
            raise
        return False
    assert row[:4].tolist() == [1, number] * 2, row
    return True


def _peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@click.command(context_settings={"show_default": True})
@click.option("--seconds", type=click.FloatRange(1, 3600), default=20.0, help="Of each flood.")
@click.option("--connections", type=click.IntRange(1, 64), default=1, help="All with the one key.")
@click.argument("names", metavar="[FLOOD]...", nargs=-1, type=click.Choice([flood.__name__ for flood in FLOODS]))
def main(seconds, connections, names):
    """Flood a new node in each way. Exits non-zero if its memory is not bounded, or another robot is refused."""
    click.echo(f"{'flood':22}{'queued':>8}{'cuts':>6}{'MB before':>11}{'peak':>7}{'after':>7}{'served':>8}", nl=False)
    click.echo(f"{'refused':>9}{'longest gap':>13}")
    has_failed = False
    for flood in [flood for flood in FLOODS if not names or flood.__name__ in names]:
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            it = withstand(rig, start_node(rig), flood, lambda elapsed_s, *_: elapsed_s > seconds, connections)
        failed = it.peak_mb - it.before_mb > MAY_GROW_BY_MB or it.refused > 0 or "Traceback" in it.log
        has_failed |= failed
        click.echo(
            f"{flood.__name__:22}{it.messages:8}{it.cuts:6}{it.before_mb:11.0f}{it.peak_mb:7.0f}{it.after_mb:7.0f}"
            f"{it.served:8}{it.refused:9}{it.longest_gap_s:11.2f} s{'  VIOLATION' if failed else ''}"
        )
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
