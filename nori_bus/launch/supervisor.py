"""What starts, restarts and stops, and when. It takes `now`, and leaves real processes to `start`.

- A process starts once everything in its `after` is ready.
- One that fails restarts after a wait that doubles, up to a cap on restarts in a row. One that has never been ready
  does not, unless it restarts `always`: a wrong setting does not mend itself.
- When a process fails for good, and is not optional, everything stops.
- Robots stop first. Among robots, and then among the rest, a process stops after those that need it.
"""

import logging
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from nori_bus.launch import commands
from nori_bus.launch.process import Process
from nori_bus.launch.spawning import HUNG_STATUS

log = logging.getLogger(__name__)

STEADY_S = 60.0  # ready for this long, a process has its restarts back


class Running(Protocol):
    pid: int | None

    @property
    def has_failed(self) -> bool:
        """It has said that its model could not load, or has failed for good."""

    def is_ready(self) -> bool: ...

    def stop(self) -> None: ...

    def kill(self) -> None: ...

    def poll(self) -> int | None: ...


@dataclass
class _Slot:
    process: Process
    needs: set[str]  # directly or not
    child: Running | None = None
    due_s: float = float("-inf")
    started_s: float | None = None
    ready_s: float | None = None
    was_ever_ready: bool = False
    is_announced: bool = False
    is_told_to_stop: bool = False
    is_over: bool = False
    fault: str | None = None  # why we stopped it, to count as a failure
    restarts: int = 0


class Supervisor:
    """`processes` are in dependency order. `start` is told whether this is a restart."""

    def __init__(self, processes: Sequence[Process], start: Callable[[Process, bool], Running]) -> None:
        self.failure: str | None = None
        self.is_stopping = False
        self._start = start
        self._is_all_ready = False
        self._slots: dict[str, _Slot] = {}
        for process in processes:
            needs = set(process.after).union(*(self._slots[name].needs for name in process.after))
            self._slots[process.name] = _Slot(process, needs)

    def stop(self, reason: str) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            log.info("stopping: %s", reason)

    def kill(self) -> None:
        self.is_stopping = True
        log.warning("killing what is left")
        for slot in self._slots.values():
            if slot.child:
                slot.child.kill()

    def step(self, now_s: float) -> bool:
        """Whether anything is left to do."""
        slots = self._slots.values()
        for slot in slots:
            if slot.child:
                self._watch(slot, slot.child, now_s)
        for slot in slots:
            if self.is_stopping:
                self._stop_in_turn(slot)
            elif not slot.child and not slot.is_over and now_s >= slot.due_s and self._has_what_it_needs(slot):
                slot.child = self._start(slot.process, slot.started_s is not None)
                slot.started_s, slot.fault, slot.is_announced, slot.is_told_to_stop = now_s, None, False, False
        if not self._is_all_ready and not self.is_stopping and all(map(_is_settled, slots)):
            self._is_all_ready = True
            log.info("everything has started")
        return any(slot.child or not (slot.is_over or self.is_stopping) for slot in slots)

    def _has_what_it_needs(self, slot: _Slot) -> bool:
        return all(_is_settled(self._slots[name]) for name in slot.process.after)

    def _stop_in_turn(self, slot: _Slot) -> None:
        def goes_first(other: _Slot) -> bool:
            is_same_kind = other.process.robot == slot.process.robot
            return slot.process.name in other.needs if is_same_kind else other.process.robot

        if not any(other.child and goes_first(other) for other in self._slots.values()):
            _tell_to_stop(slot)

    def _watch(self, slot: _Slot, child: Running, now_s: float) -> None:
        process, status = slot.process, child.poll()
        if child.pid and not slot.is_announced:
            slot.is_announced = True
            log.info("%s started, as pid %d", process.name, child.pid)
        if slot.ready_s is None and not slot.is_told_to_stop and child.is_ready():
            slot.ready_s, slot.was_ever_ready = now_s, True
            log.info("%s is ready", process.name)
        if status is not None:
            if status and child.has_failed and slot.ready_s is not None:
                slot.fault = "exited, as its model failed for good"
            self._on_exit(slot, status, now_s)
        elif slot.ready_s is None and not slot.is_told_to_stop:
            assert slot.started_s is not None
            if child.has_failed:
                slot.fault = "could not load its model"
            elif now_s - slot.started_s > process.ready_within_s:
                slot.fault = f"was not ready within {process.ready_within_s:g} s (ready-within-s)"
            if slot.fault:
                _tell_to_stop(slot)

    def _on_exit(self, slot: _Slot, status: int, now_s: float) -> None:
        process, ready_s, slot.child, slot.ready_s = slot.process, slot.ready_s, None, None
        if self.is_stopping:
            return log.info("%s has stopped%s", process.name, " by force" if status == -signal.SIGKILL else "")
        if ready_s is not None and now_s - ready_s >= STEADY_S:
            slot.restarts = 0
        has_failed = bool(status or slot.fault) or (ready_s is None and not process.ready.exit)
        event = f"{process.name} {slot.fault or _ending(process, status)}"
        if has_failed and ready_s is None and not slot.fault and not process.ready.exit:
            event += " before it was ready"

        may_restart = process.restart == "on-failure" and has_failed and slot.was_ever_ready
        if not may_restart and process.restart != "always":
            self._finish(slot, event, has_failed)
        elif slot.restarts >= process.max_restarts:
            self._finish(slot, f"{event}, and its {process.max_restarts} restarts are used up", has_failed=True)
        else:
            wait_s = min(process.backoff_s * 2 ** min(slot.restarts, 64), max(process.max_backoff_s, process.backoff_s))
            slot.restarts, slot.due_s = slot.restarts + 1, now_s + wait_s
            held = ", held until `nori-bus resume`" if commands.is_held_at_restart(process) else ""
            log.warning("%s; restart %d of %d in %g s%s", event, slot.restarts, process.max_restarts, wait_s, held)

    def _finish(self, slot: _Slot, event: str, has_failed: bool) -> None:
        slot.is_over, process = True, slot.process
        if process.ends_launch or (has_failed and not process.optional):
            self.failure = event if has_failed else None
            self.stop(event)
        elif has_failed:
            log.warning("%s; it is optional, so the rest goes on", event)
        else:
            log.info("%s", event)


def _is_settled(slot: _Slot) -> bool:
    return slot.ready_s is not None or slot.is_over


def _tell_to_stop(slot: _Slot) -> None:
    if slot.child and not slot.is_told_to_stop:
        slot.is_told_to_stop = True
        slot.child.stop()


def _ending(process: Process, status: int) -> str:
    if status == HUNG_STATUS and commands.runs(process, commands.NODE):
        return "exited, as its model hung"
    if status < 0:
        return f"was ended by {next((known.name for known in signal.Signals if known == -status), f'signal {-status}')}"
    return f"exited with status {status}" if status else "finished"
