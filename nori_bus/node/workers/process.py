"""The adapter, in a process of its own, so that its imports, crashes and hangs reach nothing else.

To the node's loop it is like a `ThreadWorker`. One thread starts the process and reads from it, and another buries it.
The loop sends a batch itself if that takes no wait. A third thread sends all else.
"""

import logging
import math
import os
import signal
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import count
from queue import SimpleQueue
from typing import Any

from nori_bus.errors import BusError, printable
from nori_bus.launch.spawning import module_argv
from nori_bus.node.policies.calls import Batch
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.workers import channel as notes
from nori_bus.node.workers.channel import Channel
from nori_bus.node.workers.cleanup import run_afterward
from nori_bus.node.workers.frame_slots import FrameSlots, new_file
from nori_bus.node.workers.model_files import KeptModel
from nori_bus.node.workers.packing import pack
from nori_bus.node.workers.threads import Broke, Failed, Finished, Report, Streamed, start_thread
from nori_bus.policy.decoding import EarlyImage
from nori_bus.policy.outputs import named_error
from nori_bus.wire import codec
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import Chunk, Failure, Part, Result
from nori_bus.wire.meta import Meta

_CLOSE_WITHIN_S = 3.0
_POLL_S = 0.2
_MOST_PIXELS_ON_LOOP = 2**21  # about half a millisecond of copying
_numbers = count(1)


class _Memory:
    """Stands in a session's memory for the real one, which is in the process and is dropped with this."""

    def __init__(self, outbox: "SimpleQueue[notes.Note | None]") -> None:
        self.number, self.outbox = next(_numbers), outbox
        weakref.finalize(self, outbox.put, notes.Forget(self.number))


class ProcessWorker:
    """Starts loading once the workers in `after` have ended. `known` is the meta of a version that is loaded again."""

    def __init__(
        self,
        name: str,
        settings: PolicySettings,
        model: KeptModel | None,
        known: Meta | None,
        report: Callable[[Report], None],
        after: Sequence[threading.Event] = (),
    ) -> None:
        self.pid: int | None = None
        self.has_ended = threading.Event()
        self._name, self._settings, self._model, self._known, self._report = name, settings, model, known, report
        self._outbox: SimpleQueue[notes.Note | None] = SimpleQueue()
        self._channel: Channel | None = None
        self._running: dict[int, Batch] = {}
        self._progress_s = -math.inf
        self._is_loaded = self._takes_pixels = False
        self._is_closing = threading.Event()
        start_thread(lambda: self._live(after))

    def silent_for_s(self, now_s: float) -> float:
        """The longest that a running call has given nothing."""
        started_s = min((batch.calls[0].started_s or now_s for batch in self._running.copy().values()), default=now_s)
        return now_s - max(started_s, self._progress_s)

    def check(self) -> None:
        for number, batch in self._running.copy().items():
            if batch.calls[0].is_answered and batch.calls[0].request.ability != "act":
                self._outbox.put(notes.Cancel(number))

    def run(self, batch: Batch) -> None:
        self._running[number := next(_numbers)] = batch
        deadlines_s = [call.deadline_s for call in batch.calls]
        run = notes.Run(number, deadlines_s, [self._number_of(call.memory) for call in batch.calls])
        if not self._send_now(run, batch):
            self._outbox.put(run)

    def close(self) -> None:
        """It does not wait: see `has_ended`."""
        self._is_closing.set()
        self._outbox.put(None)

    unload = close

    def _send_now(self, run: notes.Run, batch: Batch) -> bool:
        channel = self._channel
        if not channel or not self._outbox.empty() or not _is_quick_to_send(batch):
            return False
        with suppress(OSError):  # the process has gone, and its reader is about to say so
            if not channel.send_now(*self._with_inputs(run, batch)):
                return False
            if channel.has_unsent:
                self._outbox.put(notes.Flush())
        return True

    def _number_of(self, memory: dict[str, Any]) -> int:
        if "worker" not in memory or memory["worker"].outbox is not self._outbox:
            memory["worker"] = _Memory(self._outbox)
        number: int = memory["worker"].number
        return number

    def _live(self, after: Sequence[threading.Event]) -> None:
        """The system kills the process if this thread ends, so it stays until the process has gone."""
        for event in after:
            event.wait()
        try:
            with ExitStack() as stack:
                self._serve(stack)
        except Exception as error:
            why = named_error(error, "load_failed")
            self._report(Broke(why) if self._is_loaded else Failed(why))
        finally:
            self.pid = self._channel = None
            self._running.clear()
            self.has_ended.set()

    def _serve(self, stack: ExitStack) -> None:
        load = self._what_to_load(stack)
        ours, theirs = socket.socketpair()
        with theirs, new_file() as shared:
            channel = stack.enter_context(closing(Channel(ours, FrameSlots(shared.fileno()))))
            descriptors = theirs.fileno(), shared.fileno()
            process = subprocess.Popen(
                [*module_argv("nori_bus.node.workers.child"), *map(str, descriptors), self._name],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={**os.environ, **self._settings.env},
                start_new_session=True,  # Ctrl-C is for the node; and what the model starts can be ended with it
            )
        stack.enter_context(run_afterward("kill", "-s", "KILL", "--", f"-{process.pid}"))
        self.pid, self._channel = process.pid, channel
        writer = start_thread(lambda: self._write(channel, load))
        undertaker = start_thread(lambda: self._bury(process, ours))
        try:
            with suppress(OSError):
                while True:
                    self._hear(*channel.receive())
        finally:
            self.close()
            undertaker.join()
            writer.join()
        raise BusError("model_error" if self._is_loaded else "load_failed", _cause_of_death(process.returncode))

    def _what_to_load(self, stack: ExitStack) -> notes.Load:
        settings, known = self._settings, self._known
        if not self._model:
            return notes.Load(settings, None)
        if not known:
            self._model.keep_copy()
        path = stack.enter_context(self._model.as_first_loaded()) if known else self._model.files.path
        settings = replace(settings, adapter_settings={**settings.adapter_settings, "model": str(path)})
        return notes.Load(settings, known.source if known else None)

    def _write(self, channel: Channel, load: notes.Load) -> None:
        with suppress(OSError):
            channel.send(load)
            while note := self._outbox.get():
                if isinstance(note, notes.Run):
                    channel.send(*self._with_inputs(note, self._running[note.batch]))
                else:
                    channel.send(note)
            channel.socket.shutdown(socket.SHUT_WR)

    def _with_inputs(self, run: notes.Run, batch: Batch) -> tuple[notes.Run, list[list[codec.Frame]]]:
        requests = [call.request for call in batch.calls]
        messages, decoded = list(map(pack, requests)), []
        for at, request in enumerate(requests if self._takes_pixels else ()):
            for camera, image in request.images.items() if isinstance(request.images, dict) else ():
                if isinstance(image, EarlyImage) and image.has_pixels:
                    with suppress(BusError):  # the worker will say what is wrong with it
                        messages.append([image.to_rgb().reshape(-1).data])
                        decoded.append((at, camera))
        return notes.Run(run.batch, run.deadlines_s, run.memories, decoded), messages

    def _bury(self, process: "subprocess.Popen[bytes]", ours: socket.socket) -> None:
        """A child of the model's may hold the channel open, so its closing is not the only sign of death."""
        while process.poll() is None and not self._is_closing.wait(_POLL_S):
            pass
        with suppress(subprocess.TimeoutExpired):
            process.wait(_CLOSE_WITHIN_S)
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        with suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)

    def _hear(self, note: notes.Note, messages: list[list[codec.Frame]]) -> None:
        match note:
            case notes.Ran(number, started_s):
                self._report(Finished(self._running.pop(number), list(map(_outcome, messages)), started_s))
            case notes.Yielded(number):
                if isinstance(part := codec.decode_at_client(messages[0]), Part):
                    self._report(Streamed(self._running[number].calls[0], part.data))
                self.check()
            case notes.Alive(silent_s):
                self._progress_s = time.monotonic() - silent_s
            case notes.Logged(logger, level, text):
                logging.getLogger(logger).log(level, "%s: %s", self._name, text)
            case notes.Progress(built, None) if built:
                self._report(built)
            case notes.Progress(_, loaded) if loaded:
                if self._model and not self._known and (changed := self._model.files.first_changed()):
                    raise BusError("load_failed", f"{changed} was written to while it was being loaded")
                self._is_loaded, self._takes_pixels = True, loaded.takes_pixels
                self._report(loaded)
            case notes.Ended(failure):
                raise failure.as_error()


def _is_quick_to_send(batch: Batch) -> bool:
    frames: list[Image | Depth] = []
    for step in (step for call in batch.calls for step in call.request.steps):
        for each in (step.images, step.depths):
            frames += each.values() if isinstance(each, dict) else each or ()
    is_decoding = any(isinstance(frame, EarlyImage) and frame.is_decoding for frame in frames)
    return not is_decoding and sum(frame.height * frame.width for frame in frames) <= _MOST_PIXELS_ON_LOOP


def _outcome(frames: list[codec.Frame]) -> Chunk | Result | BusError:
    try:
        answer = codec.decode_at_client(frames)
    except BusError as error:
        return BusError("bad_output", error.message)
    assert isinstance(answer, Chunk | Result | Failure)
    return answer.as_error() if isinstance(answer, Failure) else answer


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"its worker process exited with status {status}"
    hint = ", as it is when memory runs out" if status == -signal.SIGKILL else ""
    return f"its worker process was ended by signal {-status} ({printable(signal.strsignal(-status) or '')}){hint}"
