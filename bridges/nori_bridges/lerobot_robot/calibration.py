"""Keeps `connect` out of LeRobot's calibration, which turns the torque off and then waits at a prompt."""

import builtins
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NoReturn
from unittest.mock import patch


@contextmanager
def refusing_calibration(parts: Sequence[Any], flags: Sequence[str], *, self_calibrates: bool) -> Iterator[None]:
    """A prompt is always refused. Calibrating with none is too, unless the robot is known to do that by itself."""

    def refuse(*prompt: object) -> NoReturn:
        raise RuntimeError(
            "it has no calibration, or its motors do not match the file. Support the arm, which will go limp, and "
            f"run: {shlex.join(['lerobot-calibrate', *flags])}"
        )

    def check_first(part: Any, calibrate: Callable[[], None]) -> None:
        if not part.is_calibrated:
            refuse()
        calibrate()  # some robots call it at every connect, to do nothing

    with ExitStack() as stack:
        stack.enter_context(patch.object(builtins, "input", refuse))
        for part in () if self_calibrates else parts:
            stack.enter_context(patch.object(part, "calibrate", partial(check_first, part, part.calibrate)))
        yield
