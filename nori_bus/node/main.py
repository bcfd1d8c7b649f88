"""A node as the whole of its process: tuning, signals, the side services, and the way out."""

import faulthandler
import logging
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from nori_bus.launch.spawning import HUNG_STATUS
from nori_bus.node.server import Node
from nori_bus.node.transport.allocator import keep_freed_frames
from nori_bus.node.workers.threads import SWITCH_INTERVAL_S
from nori_bus.process.readiness import announce
from nori_bus.process.stderr import exit_now
from nori_bus.wire.addresses import is_loopback

log = logging.getLogger(__name__)

_REWIND_INTERVAL_S = 10.0
_FROZEN_MARGIN_S = 30.0
_WANTED_DESCRIPTORS = 10_240  # the most that macOS grants


class _DeadMansTimer:
    """A model that hangs while it holds the GIL stops the loop too. This ends the process without the GIL."""

    def __init__(self, hang_after_s: float) -> None:
        self._limit_s = hang_after_s + _FROZEN_MARGIN_S
        self._due_s = 0.0

    def rewind(self) -> None:
        if time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + _REWIND_INTERVAL_S
            faulthandler.dump_traceback_later(self._limit_s, exit=True)


def _allow_many_connections() -> None:
    """A robot holds three or more, and the usual limit on open files is 1,024, or 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_WANTED_DESCRIPTORS, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _take_signals(node: Node) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: node.stop())


def serve_and_exit(node: Node, *, insecure: bool, hang_after_s: float) -> NoReturn:
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    keep_freed_frames()
    _allow_many_connections()
    _take_signals(node)
    log.info("listening on %s (PUB sockets: port %d)", node.address, node.pub_address.port)
    announce("listening", str(node.address))
    if insecure:
        reach = "on this machine" if is_loopback(node.address.host) else "on the network"
        log.warning("no keys: anyone %s can read the cameras and steer the robots", reach)

    timer = _DeadMansTimer(hang_after_s)

    def on_tidy() -> None:
        timer.rewind()
        _take_signals(node)  # back from a library that has set a handler in C, as Ray does

    def on_status(status: str) -> None:
        _take_signals(node)
        announce("ready" if status == "ready" else "failed")

    node.serve(on_tidy, on_status)
    if node.has_hung:
        faulthandler.dump_traceback()  # where it hangs
    log.info("stopped")
    sys.stdout.flush()
    # A model may be in mid-call, and tearing the interpreter down under it can hang or crash.
    exit_now(HUNG_STATUS if node.has_hung or node.has_failed else 0)
