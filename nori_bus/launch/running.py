"""The launcher's loop: the supervisor, with real processes, signals and a terminal."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from nori_bus.launch import commands
from nori_bus.launch.child import Child
from nori_bus.launch.file import OWN_NAME
from nori_bus.launch.output import Output
from nori_bus.launch.process import Process
from nori_bus.launch.supervisor import Supervisor
from nori_bus.process.signals import handling
from nori_bus.process.terminal import has_terminal, mode_kept

log = logging.getLogger(__name__)

_STEP_S = 0.05
_SAME_PRESS_S = 0.5  # `uv run`, `sudo` and the like pass on a Ctrl-C that has reached us already


def run(processes: Sequence[Process], *, as_json: bool) -> bool:
    """Until a signal, or until the processes are done. False if one failed for good."""
    robots = [process for process in processes if process.robot]
    at_terminal = robots[0] if len(robots) == 1 and has_terminal() else None
    robots_pipe = os.pipe()
    signals: list[signal.Signals] = []

    with ExitStack() as stack:
        # Ctrl-Z is among them: suspended, the launcher would leave a robot moving with nobody watching.
        stack.enter_context(handling(signals.append, "SIGINT", "SIGTERM", "SIGQUIT", "SIGTSTP", "SIGHUP"))
        output = stack.enter_context(
            _logging_to(Output(1, [each.name for each in processes], OWN_NAME, as_json=as_json))
        )
        if at_terminal:  # a robot loop that is killed would leave it without echo
            stack.enter_context(mode_kept(sys.stdin.fileno()))

        def start(process: Process, is_restart: bool) -> Child:
            argv = commands.argv_of(process, is_restart=is_restart)
            stdin = sys.stdin.fileno() if process is at_terminal else subprocess.DEVNULL
            return Child(process, argv, partial(output.line, process.name), robots_pipe, stdin)

        supervisor = Supervisor(processes, start)
        _supervise(supervisor, signals)
        if supervisor.failure:
            log.error("failed: %s", supervisor.failure)
    return supervisor.failure is None


def _supervise(supervisor: Supervisor, signals: list[signal.Signals]) -> None:
    first_signal_s = None
    while True:
        now_s = time.monotonic()
        while signals:
            number, first_signal_s = signals.pop(0), first_signal_s or now_s
            if number == signal.SIGINT and now_s - first_signal_s > _SAME_PRESS_S:
                supervisor.kill()
            supervisor.stop(number.name)
        if not supervisor.step(now_s):
            return
        time.sleep(_STEP_S)


@contextmanager
def _logging_to(output: Output) -> Iterator[Output]:
    logger = logging.getLogger("nori_bus")
    handlers, logger.handlers = logger.handlers, [output]
    output.setFormatter(handlers[0].formatter if handlers else None)
    try:
        yield output
    finally:
        logger.handlers = handlers
        output.finish()
