"""Faults of the logged arm's driver, orders, link and terminal. Each starts, and is left, with the arm moving."""

import signal
import time

from tests.faults.fleet import START_S

_LOCAL_STOP_WITHIN_S = 0.5


def _troubled(cell, trouble, seconds):
    cell.arm.set_trouble(trouble)
    cell.wait(seconds)
    cell.arm.set_trouble("")


def wrapped_encoder(cell, seconds, choice):
    _troubled(cell, "wrapped reading", seconds + 0.8)  # long enough for the guard to fault


def bad_reading(cell, seconds, choice):
    _troubled(cell, choice.choice(["no number", "wild reading", "torn frame"]), seconds)


def throwing_driver(cell, seconds, choice):
    cell.arm.set_trouble(choice.choice(["observe raises", "apply raises"]))
    cell.wait(seconds)
    cell.stop(0, timeout_s=1.0)
    cell.arm.set_trouble("")


def hung_driver(cell, seconds, choice):
    cell.arm.set_trouble(choice.choice(["observe hangs", "apply hangs"]))
    cell.wait(seconds + 0.2)
    is_acknowledged = cell.stop(0, timeout_s=1.0)
    cell.arm.set_trouble("")
    if is_acknowledged:
        cell.wait(0.5)


def doubled_name(cell, seconds, choice):
    """Another arm is started with the same keys. It must not move, nor move the first."""
    started_s, log_bytes = time.monotonic(), cell.twin.log.stat().st_size
    cell.twin.start()
    cell.until("the twin to start", lambda: cell.twin.log.stat().st_size > log_bytes, START_S)
    cell.wait(seconds + 1.0)
    cell.twin.kill()
    cell.listen()
    if cell.twin.logbook.moved_s > started_s:
        cell.ledger.accuse("two robots under one name", "the second one moved")


def stops_on_both_nodes(cell, seconds, choice):
    """They cross on the way. One resume then frees the arm."""
    with cell.links[0].stalled(), cell.links[1].stalled():
        for node in (0, 1):
            cell.stop(node, timeout_s=0.1)
    cell.wait(_LOCAL_STOP_WITHIN_S + 1.0)
    cell.arm.logbook.stopped(time.monotonic())
    cell.wait(seconds)
    cell.resume(choice.choice([0, 1]))
    resumed_s = time.monotonic()
    cell.until("one resume to free the arm", lambda: cell.arm.logbook.moved_s > resumed_s)


def late_resume(cell, seconds, choice):
    """A resume that did not get through, and then a stop at the robot."""
    cell.stop(0)
    with cell.links[0].cut(), cell.links[1].cut():
        cell.operators[0].resume("arm", timeout_s=1.0)
        cell.arm.process.send_signal(signal.SIGUSR1)
        cell.wait(_LOCAL_STOP_WITHIN_S)
        cell.arm.logbook.stopped(time.monotonic())
    cell.wait(seconds + 1.0)


def restart_under_a_far_stop(cell, seconds, choice):
    """While the arm is off, its second node, which is far away, is given a stop."""
    cell.arm.kill()
    cell.stop(1, timeout_s=0.1)
    cell.links[1].round_trip_s = choice.uniform(0.3, 0.6)
    cell.arm.start()
    cell.arm.logbook.stopped(started_s := time.monotonic())
    cell.until("the arm's first command", lambda: cell.arm.logbook.held_s > started_s, START_S)
    cell.wait(seconds)
    cell.links[1].round_trip_s = 0.0


def killed_first_node(cell, seconds, choice):
    cell.nodes[0].kill()
    cell.wait(seconds)
    if not cell.stop(1, timeout_s=5.0):
        cell.ledger.accuse("lost stop", "the arm did not acknowledge a stop from its second node")
    cell.nodes[0].start()
    cell.operators[0].wait_ready(START_S)
    cell.wait(0.5)


def changing_delay(cell, seconds, choice):
    """The round trip rises and falls. The arm moves on with no resume, and a stop gets through."""
    for round_trip_s in (choice.uniform(0.3, 0.7), choice.uniform(0.0, 0.3)):
        for link in cell.links:
            link.round_trip_s = round_trip_s
        cell.wait(seconds + 1.0)
        waited_s = time.monotonic()
        cell.until("motion over the delay", lambda since_s=waited_s: cell.arm.logbook.moved_s > since_s)
    if not cell.stop(0, timeout_s=5.0):
        cell.ledger.accuse("lost stop", f"the arm did not acknowledge a stop {round_trip_s:.2f} s away")
    for link in cell.links:
        link.round_trip_s = 0.0


def blocked_logs(cell, seconds, choice):
    with cell.nodes[0].terminal_paused(), cell.arm.terminal_paused():
        for _ in range(2):
            if not cell.stop(0, timeout_s=5.0):
                cell.ledger.accuse("lost stop", "the arm did not acknowledge a stop while the terminals were paused")
            cell.wait(seconds / 2)


FAULTS = (
    *(wrapped_encoder, bad_reading, throwing_driver, hung_driver, doubled_name),
    *(stops_on_both_nodes, late_resume, restart_under_a_far_stop, killed_first_node, changing_delay, blocked_logs),
)


def suffer(cell, fault, seconds, choice):
    name = fault.__name__.replace("_", " ")
    cell.ledger.during = f"{name} for {seconds:.1f} s"
    cell.ledger.faults[name] += 1
    fault(cell, seconds, choice)
    cell.restore()
