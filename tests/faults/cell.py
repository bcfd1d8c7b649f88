"""One logged arm and its two nodes, each behind a relay. They are run as a user runs them, from any release."""

import contextlib
import json
import math
import os
import pty
import shutil
import subprocess
import sys
import threading
import time

from nori_bus import BusError
from tests.faults import gauges, logged_arm
from tests.faults.fleet import HANG_S, START_S, HangError, lasting_port
from tests.faults.link import Link
from tests.faults.logbook import Command, Logbook
from tests.support.bus import Rig


class Program:
    """`nori-bus ...` on a terminal of its own, which is copied to NAME.log."""

    def __init__(self, cell, name, *arguments):
        self.name, self.log, self.process = name, cell.folder / f"{name}.log", None
        self._argv, self._folder = [cell.python, "-m", "nori_bus", *map(str, arguments)], cell.folder
        self._keyboard, self._screen = pty.openpty()
        threading.Thread(target=self._copy, daemon=True).start()
        cell.callback(self._close)

    def start(self):
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._screen, "stderr": self._screen}
        self.process = subprocess.Popen(self._argv, cwd=self._folder, start_new_session=True, **streams)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    @contextlib.contextmanager
    def terminal_paused(self):
        os.write(self._keyboard, b"\x13")  # Ctrl-S
        try:
            yield
        finally:
            os.write(self._keyboard, b"\x11")

    def _copy(self):
        with self.log.open("ab", buffering=0) as file, contextlib.suppress(OSError):
            while data := os.read(self._keyboard, 2**16):
                file.write(data)
        os.close(self._keyboard)

    def _close(self):
        self.kill()
        os.close(self._screen)


class Arm(Program):
    def __init__(self, cell, name, side):
        nodes = [flag for link in cell.links for flag in ("--node", link.address)]
        driver = "--driver", "logged_arm:LoggedArm", "--set", f"name={name}", "--set", f"side={side}"
        flags = "--profile", "profile.json", "--keys", cell.bundle("arm"), "--start"
        super().__init__(cell, name, "robot", *driver, *flags, *nodes)
        self.logbook = Logbook(side, lambda rule, detail: cell.ledger.accuse(rule, f"{name}: {detail}"))
        self._trouble = cell.folder / f"{name}.trouble"
        self._trouble.write_text("")
        self._commands = cell.enter_context((cell.folder / f"{name}.commands").open("w+"))
        self._unfinished = ""

    def start(self):
        self.read_commands()
        self.logbook.restarted()
        super().start()

    def read_commands(self):
        *lines, self._unfinished = (self._unfinished + self._commands.read()).split("\n")
        for line in lines:
            self.logbook.add(Command(*json.loads(line)))

    def set_trouble(self, trouble):
        (new := self._trouble.with_suffix(".new")).write_text(trouble)
        new.replace(self._trouble)


class Cell(Rig):
    def __init__(self, folder, ledger, python=sys.executable):
        folder.mkdir(exist_ok=True)
        super().__init__(folder)
        self.ledger, self.python = ledger, python

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def stop(self, node, timeout_s=3.0):
        """Whether the arm acknowledged it."""
        with contextlib.suppress(BusError):
            if self.operators[node].stop("arm", timeout_s=timeout_s).acknowledged:
                receipt_s = time.monotonic()
                self.arm.read_commands()
                self.arm.logbook.acknowledged(receipt_s)
                self.ledger.counts["stops acknowledged"] += 1
                return True
        self.ledger.counts["stops not acknowledged"] += 1
        return False

    def resume(self, node, timeout_s=3.0):
        self.arm.read_commands()
        self.arm.logbook.resumed(time.monotonic())
        with contextlib.suppress(BusError):
            self.operators[node].resume("arm", timeout_s=timeout_s)

    def restore(self):
        """Start what has ended, and resume until the arm has moved for a while without a hold."""
        for program in (*self.nodes, self.arm):
            if program.process and (status := program.process.poll()) is not None:
                self.ledger.accuse("exit", f"{program.name} exited with {status}")
            if not program.process or program.process.poll() is not None:
                program.start()
        since_s, logbook = time.monotonic(), self.arm.logbook

        def moves():
            if logbook.moved_s < time.monotonic() - 0.3:
                self.resume(0, timeout_s=1.0)
            return logbook.moved_s > max(since_s, logbook.held_s) + 0.5

        self.until("the arm to move", moves, START_S)

    def until(self, what, condition, limit_s=HANG_S):
        stopwatch = gauges.Stopwatch(*(each.process.pid for each in (*self.nodes, self.arm) if each.process))
        while not (self.listen() or condition()):
            if stopwatch.has_run_for(limit_s):
                raise HangError(f"waited over {limit_s:g} s for {what}: {self.arm.log.read_text()[-2000:]}")
            time.sleep(0.05)

    def wait(self, seconds):
        end_s = time.monotonic() + seconds
        self.until("time to pass", lambda: time.monotonic() >= end_s, math.inf)

    def listen(self):
        self.arm.read_commands()
        self.twin.read_commands()

    def shut_down(self):
        """The arm must leave on SIGTERM, even with its driver stuck."""
        self.ledger.during = "the end"
        self.arm.set_trouble("observe hangs")
        self.wait(0.5)
        self.arm.process.terminate()
        try:
            self.arm.process.wait(HANG_S)
        except subprocess.TimeoutExpired:
            self.ledger.accuse("hang", "the arm did not exit on SIGTERM")
        self.ledger.counts["commands at the logged arm"] = self.arm.logbook.commands
        for program in (*self.nodes, self.arm, self.twin):
            if (at := (log := program.log.read_text()).find("Traceback")) >= 0:
                self.ledger.accuse("traceback", f"{program.name}: {log[at : at + 2000]}")

    def _start(self):
        shutil.copy(logged_arm.__file__, self.folder)
        (self.folder / "profile.json").write_text(json.dumps(logged_arm.PROFILE))
        self.nodes, self.links, addresses = [], [], []
        for name in ("first-node", "second-node"):
            addresses.append(f"tcp://127.0.0.1:{(port := lasting_port())}")
            flags = "--kind", "logged_arm:Sweep", "--keys", self.keys.path, "--bind", addresses[-1], "--pub-port", 0
            self.nodes.append(Program(self, name, "node", *flags, "--max-age-s", 1.5))
            self.nodes[-1].start()
            self.links.append(self.enter_context(Link(port)))
        self.operators = [self.client(address, "operator", "admin") for address in addresses]
        self.arm, self.twin = Arm(self, "arm", side=1), Arm(self, "twin", side=-1)
        self.restore()
