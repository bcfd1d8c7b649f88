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
from nori_bus.robot.sources.versions import OtherContract, Pin, describe_change
from nori_bus.wire.messages import Chunk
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
        self._pin = Pin()
        self.arms = {arm.name: ArmSource(arm, playback, report, self._pin, nodes.aside) for arm in arms}
        self.answers: Answers = {}  # kept until they are taken, so that a glitch loses none
        self.trial_calls: list[PlannedCall] = []  # they leave with the next tick, and their chunks are not played
        self.cameras, self._body, self._limits = cameras, body, limits
        self._may_rebind = self._has_versions = False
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

    def start_episode(self, policy: str | None = None) -> None:
        """Take the newest version of the policy, or of another. If that does not fit the robot, it is a fault."""
        if policy is not None:
            self.nodes.choose(policy)
        self._pin.version = 0
        self.restart()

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
        # A resume accepts whichever policy is there now. If the node has versions, the next reset says which that is.
        if self._may_rebind and not self._has_versions:
            self._may_rebind = False
            if meta:
                self._rebind(meta)
        for arm in self.arms.values():
            arm.advance(tick, command, elapsed_s)
        answers, self.answers = self.answers, {}
        for call, answer in answers.items():
            arm = self.arms[call.session]
            if call is not arm.player.pending or not self._follow_change(arm, call, answer):
                arm.receive(call, answer, tick)
        for arm in self.arms.values():
            arm.take_translated(command, tick)
            if not meta:
                arm.miss_node(tick)

    def _follow_change(self, arm: ArmSource, call: PlannedCall, answer: Chunk | BusError) -> bool:
        """Whether the answer told of another contract, and so has nothing to play."""
        if isinstance(answer, Chunk):
            may_rebind, self._may_rebind, self._has_versions = self._may_rebind, False, bool(answer.version)
            if is_other := may_rebind and not arm.binding.fits(answer.meta):
                self._rebind(answer.meta)
            return is_other
        if not isinstance(answer, OtherContract):
            return False
        self._has_versions = True
        if self._may_rebind or (answer.is_meant and not self._pin.version):
            self._rebind(answer.meta)
        elif call.version != self._pin.version:  # another arm has begun the episode meanwhile
            arm.restart()
        else:
            raise Fault(describe_change(arm.binding.meta, answer.meta), needs_resume=True)
        return True

    def _rebind(self, meta: Meta) -> None:
        try:
            self.bind(meta)
        except BusError as error:
            raise Fault(error.message, needs_resume=True) from None
        self.start_episode()
