"""A node, its bridges and robots, each a process, all on loopback; and what they say of themselves."""

import contextlib
import json
import random
import socket
import subprocess
import time
from collections import defaultdict

from nori_bus import BusError
from tests.faults import callers, gauges, tracer, witness
from tests.faults.child import Child
from tests.faults.ledger import Ledger
from tests.faults.link import Link
from tests.faults.wall_clock import WallClock
from tests.support.bridges import token_flags
from tests.support.bus import Rig

HANG_S = 10.0
START_S = 60.0


class HangError(Exception):
    pass


class Robot:
    """The first robot dials the node itself. The others have a `link` between, as behind a port forward."""

    def __init__(self, fleet, number, flags):
        self.name = f"arm{number}"
        self.link = fleet.enter_context(Link(fleet.port)) if number > 1 else None
        self.freeze = fleet.folder / f"{self.name}.frozen"
        self.said = {}  # the last line of each kind
        self.child = fleet.child(
            self.name,
            *("robot", "--driver", "tests.faults.tracer:TracerRobot", "--profile", fleet.folder / "profile.json"),
            *("--set", f"number={number}", "--set", f"freeze={self.freeze}"),
            *("--set", f"repeats_frames={number % 2 == 0}"),
            *("--node", self.link.address if self.link else fleet.address, "--keys", fleet.bundle(self.name)),
            *("--max-age-s", witness.MAX_AGE_S, "--resume-within-s", witness.RESUME_WITHIN_S, "--replan-s", 0.4),
            *flags,
        )

    def since(self, what, since_s):
        line = self.said.get(what)
        return line if line and line["at_s"] >= since_s else None

    def has_started(self):
        return self.said.get("pulse", {}).get("motion") not in (None, "idle")

    def is_stopped(self):
        return self.said.get("pulse", {}).get("motion") == "stopped"

    def plays(self, since_s):
        """Whether it is executing actions from a frame captured since then."""
        pulse = self.said.get("pulse")
        return bool(pulse) and pulse["motion"] == "playing" and pulse["captured_s"] >= since_s


class Fleet(Rig):
    def __init__(self, folder, robots=4, bridges=tuple(callers.BRIDGES), robot_flags=()):
        super().__init__(folder)
        self.ledger = Ledger()
        self.children, self.clocks = [], {}
        self.holdings = defaultdict(list)  # by name and pid
        self.checkpoint, self.ready_s = 1, None
        self._plan = robots, bridges, robot_flags

    def __enter__(self):
        try:
            self._start(*self._plan)
        except BaseException:
            self.close()
            raise
        return self

    def child(self, name, *arguments):
        self.clocks[name] = WallClock(self.folder, name)
        variables = {**self.clocks[name].variables, "XDG_STATE_HOME": str(self.folder)}
        self.children.append(child := Child(name, self.folder, arguments, variables))
        self.callback(child.close)
        return child

    def start_node(self):
        self.ready_s = None
        self.server.start("--set", f"checkpoint={self.checkpoint}", "--set", f"trace={self.server.trace}")
        self.until("the node to be ready", lambda: self.ready_s, START_S)

    def stopwatch(self, *children):
        return gauges.Stopwatch(*(child.process.pid for child in children if child.process))

    def until(self, what, condition, limit_s=HANG_S):
        stopwatch = self.stopwatch(*self.children)
        while not (self.listen() or condition()):
            if stopwatch.has_run_for(limit_s):
                raise HangError(f"waited over {limit_s:g} s for {what}")
            time.sleep(0.05)

    def restore(self):
        """Resume whichever robots wait for it, and see that everyone is served."""
        since_s = tracer.now_s()

        def all_play():
            if stopped := [robot.name for robot in self.robots if robot.is_stopped()]:
                with contextlib.suppress(BusError):  # the operator's own connection may not be back yet
                    self.operator.resume(*stopped)
            return all(robot.plays(since_s) for robot in self.robots)

        self.until("the robots to play again", all_play)
        self._await_replies(since_s)

    def _await_replies(self, since_s, limit_s=HANG_S):
        try:
            self.until("replies", lambda: all(caller.answered_s > since_s for caller in self.callers), limit_s)
        except HangError as error:
            unanswered = {caller.name: caller.last_refusal for caller in self.callers if caller.answered_s <= since_s}
            raise HangError(f"{error}: {unanswered}") from None

    def wait(self, seconds):
        end_s = tracer.now_s() + seconds
        while (left_s := end_s - tracer.now_s()) > 0:
            time.sleep(min(left_s, 0.1))
            self.listen()

    def listen(self):
        for child in self.children:
            if child.process and (code := child.process.poll()) is not None:
                raise HangError(f"{child.name} exited with {code}: {child.log.read_text()[-2000:]}")
        for line in self.server.news():
            self.ready_s = line["at_s"]
        for robot in self.robots:
            for line in robot.child.news():
                robot.said[line["what"]] = line
                if line["what"] == "violation":
                    self.ledger.accuse(line["rule"], f"{robot.name}: {line['detail']}")
                elif line["what"] == "late":
                    self._judge_late(robot, line)

    def weigh(self):
        for child in self.children:
            self.holdings[child.name, child.process.pid].append(gauges.Holdings.of(child.process.pid))

    def shut_down(self):
        """Everything must exit when told to, and must not have logged a bug."""
        self.listen()
        for caller in self.callers:
            caller.close()
        for child in reversed(self.children):
            child.process.terminate()
            try:
                child.process.wait(3 * HANG_S)
            except subprocess.TimeoutExpired:
                self.ledger.accuse("hang", f"{child.name} did not exit on SIGTERM")
            if (at := (log := child.log.read_text()).find("Traceback")) >= 0:
                self.ledger.accuse("traceback", f"{child.name}: {log[at : at + 2000]}")

    def _judge_late(self, robot, line):
        """A loop that loses the CPU between reading its clock and calling the driver cannot know that it did."""
        over_ms, held_up_ms = (line["age_s"] - witness.MAX_AGE_S) * 1e3, line["held_up_s"] * 1e3
        detail = f"{robot.name}: {over_ms:.0f} ms over, after {held_up_ms:.0f} ms between the choice and the driver"
        self.ledger.accuse("expired action", detail, is_excused=line["cpu_s"] < 0.01)

    def _start(self, robots, bridges, robot_flags):
        (self.folder / "profile.json").write_text(json.dumps(tracer.PROFILE))
        self.port = lasting_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        node = ("node", "--kind", "tests.faults.tracer:TracerPolicy", "--keys", self.keys.path, "--pub-port", 0)
        self.server = self.child("node", *node, "--bind", self.address)
        self.bridges, self.callers, asks = [], [], {}
        for kind in bridges:
            port = lasting_port()
            flags = ("--node", self.address, "--keys", self.bundle(kind, "service"), "--port", port, *token_flags(self))
            self.bridges.append(self.child(kind, "bridge", kind, *flags))
            asks[kind] = [callers.BRIDGES[kind](self, port) for _ in range(2)]
        self.robots = [Robot(self, number, robot_flags) for number in range(1, robots + 1)]
        for child in self.children:
            child.prepare()
        self.start_node()
        for bridge in self.bridges:
            bridge.start()
        self.operator = self.client(self.address, "operator", "admin")
        bus = self.client(self.address, "caller", "service")
        asks["client"] = [callers.impatient(bus, seed) for seed in range(2)]
        for kind, ask in [(kind, ask) for kind, both in asks.items() for ask in both]:
            self.callers.append(caller := callers.Caller(kind, 100 + len(self.callers), ask, self.ledger.accuse))
            self.callback(caller.close)
        self._await_replies(0, START_S)
        for robot in self.robots:  # last, and one by one: a robot gives up if its first frames are slow to arrive
            robot.child.start()
            self.until(f"{robot.name} to start", robot.has_started, START_S)
        self.restore()


def lasting_port():
    """Below the range of outgoing connections, one of which could take it while its server is dead."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port := random.SystemRandom().randrange(20_000, 32_000)))
            except OSError:
                continue
            return port
