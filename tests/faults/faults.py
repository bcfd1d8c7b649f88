"""The faults, and the judgement of what follows each.

A fault is a context manager: it is in force inside the block. It yields the robots that it cuts off.
"""

import contextlib
import threading

import zmq

from nori_bus.wire.limits import MAX_WINDOW_BYTES
from tests.faults import tracer, witness
from tests.support.plain import plain_socket, send

RECONNECT_S = 2.0
# An outage starts with the request that fails, and ends with a chunk. That leaves this much for the fault itself.
SHORT_S = witness.RESUME_WITHIN_S - witness.MAX_AGE_S - RECONNECT_S
LONG_S = witness.RESUME_WITHIN_S + witness.MAX_AGE_S + 0.5  # no robot may come back from this by itself
_RIGHTFUL_STOPS = ("no usable chunk", "the policy is now", "the robot's own loop was paused")


@contextlib.contextmanager
def killed_node(fleet, choice):
    fleet.server.kill()
    yield fleet.robots
    fleet.start_node()


@contextlib.contextmanager
def new_checkpoint(fleet, choice):
    with killed_node(fleet, choice) as robots:
        fleet.checkpoint += 1
        yield robots


@contextlib.contextmanager
def killed_bridge(fleet, choice):
    (bridge := choice.choice(fleet.bridges)).prepare()
    bridge.kill()
    yield []
    bridge.start()


@contextlib.contextmanager
def cut_link(fleet, choice):
    with (robot := choice.choice(fleet.robots[1:])).link.cut():
        yield [robot]


@contextlib.contextmanager
def stalled_link(fleet, choice):
    with (robot := choice.choice(fleet.robots[1:])).link.stalled():
        yield [robot]


@contextlib.contextmanager
def half_open_link(fleet, choice):
    """New connections work, so however long the old ones linger, the outage is only the time to notice."""
    (robot := choice.choice(fleet.robots[1:])).link.go_silent()
    silenced_s = tracer.now_s()
    yield []
    fleet.until("a new connection", lambda: robot.plays(silenced_s + 0.1) or robot.is_stopped())
    robot.link.reap()


@contextlib.contextmanager
def paused_node(fleet, choice):
    with fleet.server.paused():
        yield fleet.robots


@contextlib.contextmanager
def paused_robot(fleet, choice):
    with (robot := choice.choice(fleet.robots)).child.paused():
        yield [robot]


@contextlib.contextmanager
def paused_bridge(fleet, choice):
    with choice.choice(fleet.bridges).paused():
        yield []


@contextlib.contextmanager
def stalled_subscriber(fleet, choice):
    """It asks for everything, with the widest window, and keeps its lease. It never reads."""
    with contextlib.ExitStack() as stack:
        sock = plain_socket(stack, fleet.address, fleet.bundle("viewer", "viewer"), rcvhwm=1, rcvbuf=4096)
        is_over = threading.Event()

        def renew():
            while not is_over.wait(0.2):
                with contextlib.suppress(zmq.Again):
                    send(sock, "subscribe", topics=["*"], window_bytes=MAX_WINDOW_BYTES)

        (thread := threading.Thread(target=renew, daemon=True)).start()
        stack.callback(thread.join)
        stack.callback(is_over.set)
        yield []


@contextlib.contextmanager
def frozen_camera(fleet, choice):
    (robot := choice.choice(fleet.robots)).freeze.touch()
    yield [robot]
    robot.freeze.unlink()


@contextlib.contextmanager
def stepped_clock(fleet, choice):
    """Every process's wall clock, each by its own amount."""
    before_s = {
        robot: robot.said["pulse"]["wall_ahead_s"] - fleet.clocks[robot.name].offset_s for robot in fleet.robots
    }
    for clock in fleet.clocks.values():
        clock.step(choice.choice([-1, 1]) * choice.choice([3, 3600, 30 * 86400]))
    yield []

    def has_stepped(robot):
        return abs(robot.said["pulse"]["wall_ahead_s"] - fleet.clocks[robot.name].offset_s - before_s[robot]) < 1

    fleet.until("the robots' clocks to step", lambda: all(map(has_stepped, fleet.robots)))


KILLS = (killed_node, new_checkpoint, killed_bridge)
FAULTS = (
    *KILLS,
    *(cut_link, stalled_link, half_open_link, paused_node, paused_robot, paused_bridge),
    *(stalled_subscriber, frozen_camera, stepped_clock),
)


def suffer(fleet, fault, seconds, choice):
    """Inject one fault, judge the recovery, and leave all the robots playing. Returns those that needed a resume."""
    ledger, name = fleet.ledger, fault.__name__.replace("_", " ")
    ledger.during = f"{name} for {seconds:.1f} s"
    ledger.faults[name] += 1
    restarts_node = fault in (killed_node, new_checkpoint)
    if restarts_node:
        fleet.server.prepare()
    whole = {robot: fleet.stopwatch(fleet.server, robot.child) for robot in fleet.robots}
    started_s = tracer.now_s()
    with fault(fleet, choice) as cut_off:
        fleet.wait(seconds)
    mended_s = fleet.ready_s if restarts_node else tracer.now_s()
    recovery = {robot: fleet.stopwatch(fleet.server, robot.child) for robot in fleet.robots}

    if restarts_node:
        fleet.until("the robots to connect", lambda: all(r.since("connected", mended_s) for r in fleet.robots))
        for robot in fleet.robots:
            taken_s = robot.said["connected"]["at_s"] - mended_s
            ledger.time("connected after the node was ready", robot.name, taken_s, RECONNECT_S, recovery[robot])
    fleet.until("each robot to play or stop", lambda: all(r.plays(mended_s) or r.is_stopped() for r in fleet.robots))

    stopped = [robot for robot in fleet.robots if robot.is_stopped()]
    for robot in fleet.robots:
        outage_s = mended_s - started_s if robot in cut_off else 0.0
        if robot in stopped:
            _judge_stop(ledger, robot, outage_s > SHORT_S or fault is new_checkpoint, whole[robot])
        elif robot in cut_off:
            ledger.counts["resumed by itself"] += 1
            if restarts_node:
                taken_s = robot.said["first chunk"]["at_s"] - mended_s
                ledger.time("first chunk after the node was ready", robot.name, taken_s, RECONNECT_S, recovery[robot])
    fleet.restore()
    return stopped


def _judge_stop(ledger, robot, is_due, stopwatch):
    """The witness sees a robot that moves when it should wait. This sees one that waits when it should move."""
    ledger.counts["waited for a resume"] += 1
    text = robot.said.get("fault", {}).get("text", "")
    if not text.startswith(_RIGHTFUL_STOPS):
        ledger.accuse("needless stop", f"{robot.name}: {text}")
    elif not is_due:
        queued_s = stopwatch.queued_s
        detail = f"{robot.name}, with {queued_s:.1f} s of waiting for a CPU: {text}"
        ledger.accuse("needless stop", detail, is_excused=queued_s > RECONNECT_S)
