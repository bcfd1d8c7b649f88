"""The inside of a worker process: a `ThreadWorker`, fed from the node's channel. It ends when the node does."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from nori_bus.errors import BusError
from nori_bus.launch.reaper import die_with_parent
from nori_bus.node.policies.calls import Batch
from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.policies.sessions import SessionId
from nori_bus.node.transport.allocator import keep_freed_frames
from nori_bus.node.transport.sockets import Peer
from nori_bus.node.workers import channel as notes
from nori_bus.node.workers.channel import Channel
from nori_bus.node.workers.frame_slots import FrameSlots
from nori_bus.node.workers.packing import unpack
from nori_bus.node.workers.threads import (
    SWITCH_INTERVAL_S,
    Broke,
    Built,
    Failed,
    Finished,
    Loaded,
    Report,
    Streamed,
    ThreadWorker,
)
from nori_bus.policy.decoding import DecodedImage
from nori_bus.process.stderr import exit_now, spool_stderr
from nori_bus.wire import codec
from nori_bus.wire.messages import Failure, Part

_ALIVE_EVERY_S = 0.25
_LOWEST_PRIORITY = 19
_FIRST_TO_BE_KILLED = "1000"
_OOM_SCORE = Path("/proc/self/oom_score_adj")
_NOBODY = Peer((), ""), SessionId("", "", "")


class _LogToNode(logging.Handler):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, ValueError, TypeError):
            self._channel.send(notes.Logged(record.name, record.levelno, self.format(record)))


class _Child:
    def __init__(self, channel: Channel, load: notes.Load) -> None:
        self._channel, self._is_shadow = channel, bool(load.settings.shadow_of)
        self._batches: dict[int, Batch] = {}
        self._memories: dict[int, dict[str, Any]] = defaultdict(dict)
        # If memory runs out while this loads, the system must end this, and not the node or the version in service.
        self._usual_oom_score = _swap_oom_score(_FIRST_TO_BE_KILLED)
        self.worker = ThreadWorker(load.settings, self._report, load.source)

    def serve(self) -> None:
        while True:
            match self._channel.receive():
                case notes.Run() as run, messages:
                    self._run(run, messages)
                    del messages  # lets go of the frames
                case notes.Cancel(number), _ if batch := self._batches.get(number):
                    batch.calls[0].is_answered = True
                case notes.Forget(memory), _:
                    self._memories.pop(memory, None)

    def keep_in_touch(self) -> None:
        with suppress(OSError):
            while True:
                self.worker.check()
                self._channel.send(notes.Alive(self.worker.silent_for_s(time.monotonic())))
                time.sleep(_ALIVE_EVERY_S)

    def _run(self, run: notes.Run, messages: list[list[codec.Frame]]) -> None:
        requests = map(unpack, messages[: len(run.memories)])
        calls = []
        for request, deadline_s, memory in zip(requests, run.deadlines_s, run.memories, strict=True):
            calls.append(OpenCall(*_NOBODY, request, 0, 0.0, deadline_s=deadline_s, memory=self._memories[memory]))
        for (at, camera), (rgb,) in zip(run.decoded, messages[len(calls) :], strict=True):
            if isinstance(images := calls[at].request.images, dict):
                images[camera] = DecodedImage(images[camera], rgb)
        self._batches[run.batch] = batch = Batch(calls)
        self.worker.run(batch)

    def _report(self, report: Report) -> None:
        with suppress(OSError):  # the node has gone, and `serve` is about to find out
            match report:
                case Finished(batch, outcomes, started_s):
                    del self._batches[number := self._number_of(batch.calls[0])]
                    self._channel.send(notes.Ran(number, started_s), list(map(_encoded, outcomes)))
                case Streamed(call, data):
                    self._channel.send(notes.Yielded(self._number_of(call)), [_encoded_or_refused(Part(data=data))])
                case Built():
                    self._channel.send(notes.Progress(built=report))
                case Loaded():
                    self._settle_in()
                    self._channel.send(notes.Progress(loaded=report))
                case Failed(error) | Broke(error):
                    self._channel.send(notes.Ended(Failure.of(error)))

    def _number_of(self, first: OpenCall) -> int:
        return next(number for number, batch in self._batches.copy().items() if batch.calls[0] is first)

    def _settle_in(self) -> None:
        if not self._is_shadow:
            _swap_oom_score(self._usual_oom_score)
            return
        for thread_id in [each.id for each in psutil.Process().threads()] if sys.platform == "linux" else [0]:
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread_id, _LOWEST_PRIORITY)


def _encoded_or_refused(message: msgspec.Struct) -> list[codec.Frame]:
    try:
        return codec.encode(message)
    except BusError as error:
        raise BusError("bad_output", error.message) from None


def _encoded(outcome: msgspec.Struct | BusError) -> list[codec.Frame]:
    try:
        return _encoded_or_refused(Failure.of(outcome) if isinstance(outcome, BusError) else outcome)
    except BusError as error:
        return codec.encode(Failure.of(error))


def _swap_oom_score(score: str) -> str:
    before = "0"
    with suppress(OSError):
        before = _OOM_SCORE.read_text()
        _OOM_SCORE.write_text(score)
    return before


def main() -> None:
    die_with_parent()  # even if the model hangs with the GIL
    descriptors = int(sys.argv[1]), int(sys.argv[2])
    channel = Channel(socket.socket(fileno=descriptors[0]), FrameSlots(descriptors[1]))
    os.close(descriptors[1])
    channel.socket.set_inheritable(False)
    signal.signal(signal.SIGTERM, lambda *_: None)  # systemd sends it to all, and the node ends its workers in order
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    keep_freed_frames()
    spool_stderr()
    for logger in map(logging.getLogger, ("nori_bus", "nori_adapters")):
        logger.handlers, logger.propagate = [_LogToNode(channel)], False
        logger.setLevel(logging.INFO)
    with suppress(OSError):
        load, _ = channel.receive()
        assert isinstance(load, notes.Load)
        # A module:Class is found beside the policies file, or else in the node's folder.
        sys.path += [str(Path(load.settings.folder).absolute()), str(Path.cwd())]
        os.chdir(load.settings.folder)
        child = _Child(channel, load)
        threading.Thread(target=child.keep_in_touch, daemon=True).start()
        with suppress(OSError):
            child.serve()
        child.worker.close()
        child.worker.has_ended.wait()
    exit_now(0)


if __name__ == "__main__":
    main()
