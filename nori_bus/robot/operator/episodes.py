"""A run from start to exit: episodes, the operator's keys between and during them, and the way back to rest."""

import logging
import math
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from nori_bus.errors import listing, printable
from nori_bus.robot.control.limits import Mask, Values
from nori_bus.robot.control.loop import Loop
from nori_bus.robot.control.source import HOLD
from nori_bus.robot.control.tick import Mark, Tick
from nori_bus.robot.operator.console import ENTER, Console, split_keys
from nori_bus.robot.operator.outcomes import MAX_NOTE_CHARS, Outcome, Tally
from nori_bus.robot.operator.trials import Trial, Trials
from nori_bus.robot.sources.policy import PolicySource
from nori_bus.robot.sources.pose import PoseSource
from nori_bus.robot.takeover.source import Takeover

log = logging.getLogger(__name__)

_KEYS_PLAYING = "s success, n no success, f save the flight record, q quit; any other key stops"
_KEYS_WAITING = "Enter starts, h returns to the start pose, t changes the task, q quits"
_KEYS_MARKING = "for the last episode: s success, n no success, a digit its score in tenths, c a note, d discard"
_LAST_MARKS_WITHIN_S = 15.0
_SETTLE_FOR_S = 0.5  # an arm lags its targets, and must not be let go in mid-air
_SETTLE_WITHIN_S = 2.0
_CALM_BEFORE_RESUME_S = 1.0
_REST_AFTER_FAULT_S = 0.5  # so that a fault that stays does not use up episodes at the tick rate


class _Interrupted(Exception):
    pass


class Episodes:
    def __init__(
        self,
        loop: Loop,
        policy: PolicySource,
        console: Console,
        *,
        waits_for_enter: bool,
        is_unattended: bool = False,
        run: str = "",
        takeover: Takeover | None = None,
        trials: Trials | None = None,
    ) -> None:
        """`is_unattended`: a fault ends the episode as a failure, and the next one begins. Only for a simulation."""
        self.has_given_up = False
        self.outcomes: list[Outcome] = []
        self._loop, self._policy, self._console = loop, policy, console
        self._latch, self._run, self._takeover = loop.latch, run, takeover
        self._trials = trials
        self._seed: int | None = None  # of the scene that the driver has set up for a trial
        loop.sources += [takeover] if takeover else []
        self._always_waits = self._waits = waits_for_enter
        self._has_started = self._is_quitting = self._has_faulted = False
        self._alarm_s = -math.inf  # the last stop, or key press
        self._is_calm = True  # whether the keys just read came well after that
        loop.listeners.append(self._note_stop)
        self._is_unattended, self._can_wait, loop.latches_faults = is_unattended, True, not is_unattended

    @property
    def kept(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.discarded]

    @property
    def _trial(self) -> Trial | None:
        return self._trials.after(len(self.kept)) if self._trials else None

    def run(self, episodes: int | None = None, episode_s: float | None = None) -> bool:
        """Whether it ended normally with the robot at rest, so that torque can be released."""
        self._can_wait = not (self._is_unattended and episodes and self._console.terminal is None)

        def is_due() -> bool:
            return not self._is_quitting and len(self.kept) < (episodes or math.inf)

        try:
            while is_due():
                self._prepare()
                if not is_due():
                    break
                with self._takeover.allowed() if self._takeover else nullcontext():
                    is_judged = self._play(episode_s or math.inf)
                if not is_due() and not self._is_quitting and not is_judged and self._console.terminal is not None:
                    self._await_last_marks()
            return self._has_started and self._go_to_rest()
        except _Interrupted:
            log.warning("stopped by %s", self._console.exit_signal)
            self._loop.halt(f"stopped by {self._console.exit_signal}")
            return False
        except BaseException as error:
            with suppress(Exception):  # the driver may be what failed
                self._loop.halt(printable(f"{type(error).__name__}: {error}"))
            raise

    def _prepare(self) -> None:
        # A real robot is not reset under a stop, and the Enter that starts the episode is also the resume.
        resets_first = self._has_started and not (self._waits and self._latch.stop and self._loop.driver.is_real)
        if resets_first and not self._reset() and not self._waits and not self._is_quitting:
            self._go_to(self._start_pose())
        if self._waits:
            self._await_enter()
        # No reset comes before the first trial, and a discard may since have changed which is next.
        needs_seed = (trial := self._trial) and trial.seed != self._seed and self._loop.driver.seed_next(trial.seed)
        if needs_seed or (self._has_started and not resets_first):
            if self._latch.stop and self._loop.driver.is_real:
                self._sit_out_fault()
            self._reset()

    def _reset(self) -> bool:
        """Whether the driver has set the next episode up."""
        if self._is_unattended and self._has_faulted:
            self._sit_out_fault()
        while not self._is_quitting:
            trial = self._trial
            self._seed = trial.seed if trial and self._loop.driver.seed_next(trial.seed) else None
            if (has_moved := self._loop.reset()) is not None:
                self._has_faulted = False
                return has_moved
            self._sit_out_fault()
        return False

    def _sit_out_fault(self) -> None:
        """One that needs a resume is waited out, unless a fixed run has nobody to give it."""
        until_s = self._loop.clock() + _REST_AFTER_FAULT_S
        if self._latch.stop and not self._can_wait:
            log.error("this fault needs a resume, but the run is unattended, so it ends here")
            self.has_given_up = self._is_quitting = True
        while not self._is_quitting and (self._latch.stop or self._loop.clock() < until_s):
            self._idle()
            for key in self._keys():
                self._on_moving_key(key.lower())

    def _await_enter(self) -> None:
        while self._keys():  # what was typed blind must not start a robot
            pass
        log.info("%s%s", _KEYS_WAITING, f"; {_KEYS_MARKING}" if self.outcomes else "")
        while not self._is_quitting:
            self._idle()
            for key in map(str.lower, self._keys()[:1]):
                if key == ENTER and (not self._latch.stop or self._resume()):
                    return self._policy.forget_outage()
                if key == "h" and self._has_started:
                    self._go_to(self._start_pose())
                elif key == "t":
                    self._read_task()
                elif not self._on_marking_key(key):
                    self._on_common_key(key)

    def _await_last_marks(self) -> None:
        """No episode follows the last, so it gets a wait of its own. That ends by itself, in case nobody is there."""
        log.info("%s; Enter finishes the run, which otherwise ends in %g s", _KEYS_MARKING, _LAST_MARKS_WITHIN_S)
        until_s = self._loop.clock() + _LAST_MARKS_WITHIN_S
        while not self._is_quitting and not self.outcomes[-1].discarded and self._idle().now_s < until_s:
            for key in map(str.lower, self._keys()[:1]):
                if key == ENTER:
                    return
                if not self._on_marking_key(key):
                    self._on_moving_key(key)
                until_s = self._loop.clock() + _LAST_MARKS_WITHIN_S

    def _play(self, limit_s: float) -> bool:
        """Whether the driver judged the episode."""
        loop, policy, takeover = self._loop, self._policy, self._takeover
        self._has_started, self._waits, loop.episode = True, self._always_waits, loop.episode + 1
        policy.start_episode(trial.policy if (trial := self._trial) else None)
        if self._console.terminal is not None:
            pauses = f"{takeover.key_name} pauses for a takeover, " if takeover else ""
            log.info("episode %d: %s%s", loop.episode, pauses, _KEYS_PLAYING)
        judged, said, is_over = None, None, False  # the driver's verdict, and the operator's
        played_s, last_s, tally = 0.0, loop.clock(), Tally()
        try:
            while not is_over and not self._is_quitting:
                tally.add(tick := loop.follow(takeover or policy))
                phase = takeover.phase if takeover else "policy"
                if not loop.is_stopped and not policy.is_cut_off:  # a held robot is left as it is
                    judged = tick.reading.success
                    played_s += 0.0 if phase == "paused" else tick.now_s - last_s
                elif self._is_unattended and self._has_faulted:
                    judged = False
                last_s, said = tick.now_s, self._read_playing_keys()
                is_over = (judged, said) != (None, None) or (played_s >= limit_s and phase == "policy")
        finally:  # an episode that is cut short is on record too, but does not count in this run
            success = judged if said is None else said
            success = None if success is None else bool(success)  # a driver's may be numpy's
            self._record(Outcome(episode=loop.episode, success=success, duration_s=played_s, facts=self._facts(tally)))
            if not is_over:
                self.outcomes.pop()
        loop.restart()
        return judged is not None and said is None

    def _read_playing_keys(self) -> bool | None:
        """The operator's verdict, if they gave one."""
        said = None
        for key in map(str.lower, self._keys()):
            if key in ("s", "n"):
                said, self._waits = key == "s", True
            elif not (self._takeover and self._takeover.on_key(key)):
                self._on_moving_key(key)
        return said

    def _facts(self, tally: Tally) -> dict[str, object]:
        arm = next(iter(self._policy.arms.values()))
        facts = {**tally.facts(task=arm.task, policy=self._policy.nodes.bus.policy), "run": self._run}
        if self._trials and (trial := self._trial):
            facts |= {"policy": trial.policy, "block": trial.block, "compared": self._trials.policies}
            facts["seed"] = self._seed
        return facts

    def _on_marking_key(self, key: str) -> bool:
        if not self.outcomes:
            return False
        last, marked = self.outcomes[-1], self.outcomes[-1].marked(key)
        if key == "c":
            note = self._read_line(f"a note of up to {MAX_NOTE_CHARS} characters")[:MAX_NOTE_CHARS]
            marked = replace(last, note=note or last.note)
        if marked:
            self.outcomes.pop()
            self._record(marked)
            self._waits = True  # an episode that makes up for a discarded one does not begin by itself
        return marked is not None

    def _record(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._loop.marks.append(Mark(self._loop.clock(), outcome.as_data()))
        log.info("%s", outcome)

    def _go_to_rest(self) -> bool:
        limits = self._loop.limits
        if not self._loop.driver.is_real:
            self._loop.stand_still()
            return True
        has_rest_pose = bool(np.isfinite(limits.rest[limits.is_smooth]).any())
        if not has_rest_pose and limits.is_arm.any():
            log.warning("the profile gives no rest pose, so the robot returns to where it started")
        log.info("returning slowly to rest; any key stops")
        pose = np.where(limits.is_velocity, np.nan, limits.rest) if has_rest_pose else self._start_pose()
        return self._go_to(pose) and has_rest_pose

    def _start_pose(self) -> Values:
        pose = self._loop.start_pose
        return np.where(self._loop.limits.is_arm, np.nan if pose is None else pose, np.nan)

    def _go_to(self, pose: Values) -> bool:
        """Whether it got there. A stop or a fault ends the move. Joints that take deltas are not moved."""
        limits, settling_s, before = self._loop.limits, math.inf, self._loop.command
        source, distance, pose = PoseSource(pose, limits), limits.space.distance, limits.inside(pose)
        if (stays := limits.is_delta & limits.is_smooth).any():
            log.warning("joints that take deltas stay where they are: %s", self._names(stays))
        while (tick := self._loop.follow(source)).motion != "stopped":
            if self._keys() or (self._takeover and self._takeover.is_pressed_now):
                self._latch.stop_here("a key was pressed")
            elif (command := self._loop.command) is not None and tick.motion == "returning":
                # The command stands still at the pose, and also at a limit that is in its way.
                is_moving, before = before is None or (distance(command, before) > 1e-6).any(), command
                settling_s = math.inf if is_moving else min(settling_s, tick.now_s)
                is_near = distance(limits.measure(tick.reading.state), pose) <= limits.tolerance
                is_off = (limits.is_smooth & np.isfinite(pose) & ~is_near) | (distance(command, source.pose) > 1e-6)
                if tick.now_s - settling_s >= _SETTLE_FOR_S and not is_off.any():
                    return True
                if tick.now_s - settling_s > _SETTLE_WITHIN_S:
                    log.warning("the robot did not reach the pose with %s", self._names(is_off))
                    break
        return False

    def _names(self, joints: Mask) -> str:
        return listing(compress(self._loop.limits.joints, joints))

    def _read_task(self) -> None:
        if line := self._read_line("the new task"):
            self._latch.set_task_here(line)
        log.info("task: %s", printable(line) or "unchanged")

    def _read_line(self, what: str) -> str:
        log.info("type %s, then Enter; Escape keeps the old one", what)
        while True:
            self._idle()
            for key in self._keys():
                if (line := self._console.type(key)) is not None:
                    return line

    def _on_moving_key(self, key: str) -> None:
        if key == ENTER and self._loop.is_stopped:
            self._resume()
        elif not self._on_common_key(key):
            self._latch.stop_here("a key was pressed")

    def _resume(self) -> bool:
        """Someone who hammers on Enter, or hits it just as a fault comes, wants a stop."""
        is_meant = self._is_calm and self._loop.is_stopped
        if is_meant:
            self._latch.resume_here()
        else:
            log.info("still stopped: to resume, wait a second and press Enter once")
        return is_meant

    def _note_stop(self, tick: Tick) -> None:
        if tick.has("stop", "fault"):
            self._alarm_s = tick.now_s
        self._has_faulted |= tick.has("fault")

    def _on_common_key(self, key: str) -> bool:
        if key == "q":
            self._is_quitting = True
        elif key == "f":
            self._loop.save = "a key was pressed"
        return key in ("q", "f")

    def _idle(self) -> Tick:
        return self._loop.follow(HOLD) if self._has_started else self._loop.watch()

    def _keys(self) -> list[str]:
        keys = split_keys(self._console.keys())
        if self._console.exit_signal:
            raise _Interrupted
        if keys:
            now_s = self._loop.clock()
            self._is_calm, self._alarm_s = len(keys) == 1 and now_s - self._alarm_s >= _CALM_BEFORE_RESUME_S, now_s
        return keys
