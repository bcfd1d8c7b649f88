"""A node's policy as a source of actions, with a session for each arm. No socket and no clock."""

from collections.abc import Sequence

import numpy as np

from nori_bus.errors import BusError, listing, printable
from nori_bus.robot.cameras import Cameras
from nori_bus.robot.config.binding import Arm, Binding, Body
from nori_bus.robot.control.limits import Limits, Values
from nori_bus.robot.control.report import Report
from nori_bus.robot.control.source import ActionSource, Fault, Targets
from nori_bus.robot.control.tick import Event, PlannedCall, Tick
from nori_bus.robot.sources.arm import ArmSource
from nori_bus.robot.sources.nodes import Answers, Nodes
from nori_bus.robot.sources.player import Playback
from nori_bus.wire.meta import Meta


class PolicySource(ActionSource):
    by = "policy"

    def __init__(
        self,
        nodes: Nodes,
        cameras: Cameras,
        body: Body,
        limits: Limits,
        arms: Sequence[Arm],
        playback: Playback,
        report: Report,
    ) -> None:
        self.nodes, self.playback, self.report = nodes, playback, report
        self.arms = {arm.name: ArmSource(arm, playback, report) for arm in arms}
        self.answers: Answers = {}  # kept until they are taken, so that a glitch loses none
        self.trial_calls: list[PlannedCall] = []  # they leave with the next tick, and their chunks are not played
        self.cameras, self._body, self._limits = cameras, body, limits
        self._may_rebind = False
        for arm in self.arms.values():
            arm.task = arm.task or (nodes.latch.task.text if nodes.latch.task else "")
        if any(arm.task for arm in arms):  # a task from before this run does not overrule its own, from whichever node
            tasks = {f"{name}: {arm.task}" if name else arm.task for name, arm in self.arms.items()}
            nodes.latch.set_task_here("; ".join(sorted(tasks)))
        self._task = nodes.latch.task

    @property
    def is_cut_off(self) -> bool:
        return any(arm.outage for arm in self.arms.values())

    def bind(self, meta: Meta) -> None:
        """Take on a policy, or refuse it whole."""
        bindings = [Binding(meta, self._body, arm.settings) for arm in self.arms.values()]
        columns = [column for binding in bindings for column in binding.columns]
        if shared := sorted({self._limits.joints[column] for column in columns if columns.count(column) > 1}):
            raise BusError("bad_setting", f"two arms cannot both drive {listing(shared)}")
        for arm, binding in zip(self.arms.values(), bindings, strict=True):
            arm.bind(binding, self._limits)

    def set_task(self, text: str) -> None:
        """`left: fold it` is for the arm named left, if there is one. Anything else is for all."""
        name, colon, rest = text.partition(":")
        is_for_one = bool(colon and name) and name in self.arms
        for arm in [self.arms[name]] if is_for_one else self.arms.values():
            arm.task = rest.strip() if is_for_one else text
            arm.restart()

    def restart(self) -> None:
        for arm in self.arms.values():
            arm.restart()

    def forget_outage(self) -> None:
        for arm in self.arms.values():
            arm.forget_outage()

    def listen(self, tick: Tick) -> None:
        self.answers |= self.nodes.answers()
        tick.calls, self.trial_calls = self.trial_calls, []
        if tick.has("resume"):
            self._may_rebind = True
            self.forget_outage()
        if (task := self.nodes.latch.task) and task != self._task:
            self._task = task
            self.set_task(task.text)
            tick.events.append(Event("task", f"new task: {printable(task.text)}"))

    def targets(self, tick: Tick, command: Values, elapsed_s: float) -> Targets | None:
        self.cameras.check(tick.now_s)
        self._take_replies(tick, command, elapsed_s)
        values, is_slow = np.full(len(command), np.nan), np.zeros(len(command), bool)
        for arm in self.arms.values():
            if (target := arm.target(command, tick)) is not None:
                values[arm.binding.columns], is_slow[arm.binding.columns] = target, arm.is_approaching
            if call := arm.ask(tick.now_s):
                tick.calls.append(call)
        tick.is_starved = any(arm.is_starved for arm in self.arms.values())
        self.report.starved_ticks += tick.is_starved
        return Targets(values, is_slow, "playing") if tick.played else None

    def _take_replies(self, tick: Tick, command: Values, elapsed_s: float) -> None:
        meta = self.nodes.meta
        if self._may_rebind and meta:  # a resume accepts whichever policy is there now, if it fits the robot
            try:
                self.bind(meta)
            except BusError as error:
                raise Fault(error.message, needs_resume=True) from None
            self.restart()
        self._may_rebind = False
        for arm in self.arms.values():
            arm.advance(tick.now_s, elapsed_s)
        answers, self.answers = self.answers, {}
        for call, answer in answers.items():
            self.arms[call.session].receive(call, answer, command, tick)
        for arm in () if meta else self.arms.values():
            arm.miss_node(tick)
