"""The checks that run inside each robot's process, on every tick of the real loop."""

import time
from functools import partial

from tests.faults import tracer

MAX_AGE_S = 1.0
RESUME_WITHIN_S = 5.0

_ROUNDING_S = 0.005  # float32 stamps, and the estimate of the node's clock
_PULSE_S = 0.25


class Witness:
    """Takes values only. `say` gets each line for the harness."""

    def __init__(self, number, say):
        self.actions = self.chunks = 0
        self.oldest_s = 0.0
        self.last_action = None  # when, and from which checkpoint
        self._number, self._say = number, say
        self._may_start = True
        self._asked_s = 0.0

    def asked(self, observed_s):
        self._asked_s = observed_s

    def answered(self, row):
        """A request sees what was published before it, so an older state marks the reply to an earlier one."""
        self.chunks += 1
        if row["state_s"] < self._asked_s - _ROUNDING_S:
            self._accuse("wrong request", f"asked at {self._asked_s:.3f}, and got the state of {row['state_s']:.3f}")

    def resumed(self):
        self._may_start = True

    def executed(self, targets, decided_s, applied_s, cpu_s=0.0):
        """The loop read its clock at `decided_s`; the driver had the targets at `applied_s`, after `cpu_s` of work."""
        self.actions += 1
        if {targets["state_owner"], targets["frame_owner"]} != {self._number}:
            self._accuse("wrong robot", f"robot {self._number} executed {targets}")
        captured_s = min(targets["state_s"], targets["frame_s"])
        self.oldest_s = max(self.oldest_s, applied_s - captured_s)
        if decided_s - captured_s > MAX_AGE_S + _ROUNDING_S:
            self._accuse("expired action", f"chosen {decided_s - captured_s:.3f} s after its capture")
        elif applied_s - captured_s > MAX_AGE_S + _ROUNDING_S:
            self._say(what="late", age_s=applied_s - captured_s, held_up_s=applied_s - decided_s, cpu_s=cpu_s)
        if self.last_action and not self._may_start:
            last_s, checkpoint = self.last_action
            if targets["checkpoint"] != checkpoint:
                self._accuse("resumed unbidden", f"with checkpoint {targets['checkpoint']:g} after {checkpoint:g}")
            if decided_s - last_s > RESUME_WITHIN_S + MAX_AGE_S:  # the request that first fails may leave a tick later
                self._accuse("resumed unbidden", f"after {decided_s - last_s:.1f} s without an action")
        self.last_action, self._may_start = (decided_s, targets["checkpoint"]), False

    def _accuse(self, rule, detail):
        self._say(what="violation", rule=rule, detail=detail)


class _Observer:
    def __init__(self, robot, trace):
        loop, self._nodes = robot.loop, robot.policy.nodes
        self._loop, self._say = loop, partial(tracer.report, trace)
        self._witness = Witness(loop.driver.number, self._say)
        self._pulse_s = 0.0
        self._node = self._motion = None
        self._chunks_from_node = 0

    def __call__(self, tick):
        witness, driver = self._witness, self._loop.driver
        description = self._nodes.bus.description
        if description and description.status == "ready" and description.node != self._node:
            self._node, self._chunks_from_node = description.node, 0
            self._say(what="connected")
        for event in tick.events:
            if event.kind == "resume":
                witness.resumed()
            elif event.kind == "fault":
                self._say(what="fault", text=event.text)
        for arrival in tick.arrivals:
            witness.answered(dict(zip(tracer.JOINTS, arrival.chunk.actions[0].tolist(), strict=True)))
            self._chunks_from_node += 1
            if self._chunks_from_node == 1:
                self._say(what="first chunk")
        if tick.calls:
            witness.asked(driver.observed_s)
        if driver.applied:
            applied_s, cpu_s, targets = driver.applied
            driver.applied = None
            witness.executed(targets, tick.now_s - tracer.EPOCH_S, applied_s, cpu_s)
        if tick.now_s >= self._pulse_s or tick.motion != self._motion:
            self._pulse_s, self._motion = tick.now_s + _PULSE_S, tick.motion
            self._pulse(tick)

    def _pulse(self, tick):
        witness = self._witness
        self._say(
            what="pulse",
            motion=tick.motion,
            captured_s=tick.sent.get("frame_s", 0.0),
            actions=witness.actions,
            chunks=witness.chunks,
            oldest_s=witness.oldest_s,
            wall_ahead_s=time.time() - time.monotonic(),
        )


def attend_every_loop(trace):
    """So that the robot is the real `nori-bus robot` command, with one more observer."""
    from nori_bus.robot import app

    build = app.build

    def attended(*arguments, **options):
        robot = build(*arguments, **options)
        robot.loop.listeners.append(_Observer(robot, trace))
        return robot

    app.build = attended
