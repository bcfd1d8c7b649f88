"""What the launcher knows of our own commands, beyond their flags: when they are ready, and how to start them again."""

import itertools
from dataclasses import replace
from pathlib import Path

from nori_bus.launch.flags import Invocation
from nori_bus.launch.process import Process, Ready
from nori_bus.launch.spawning import module_argv

NODE, ROBOT, RECORD = ("node",), ("robot",), ("record",)
_ANNOUNCING = (NODE, ("serve",), ROBOT, RECORD)


def own_readiness(invocation: Invocation) -> Ready:
    """Any other command may be a third party's, which announces nothing."""
    return Ready(announces=invocation.words in _ANNOUNCING, listens="port" in invocation.parsed)


def argv_of(process: Process, *, is_restart: bool = False) -> list[str]:
    if not isinstance(invocation := process.command, Invocation):
        return list(invocation)
    if is_restart and is_held_at_restart(process):
        others = [option for option in invocation.options if option not in ("--start", "--held")]
        invocation = replace(invocation, options=("--held", *others))
    if invocation.words == RECORD:
        invocation = replace(invocation, arguments=(str(_free_name(Path(invocation.arguments[0]), process.folder)),))
    return [*module_argv("nori_bus"), *invocation.argv]


def is_held_at_restart(process: Process) -> bool:
    return runs(process, ROBOT) and not process.moves_after_restart


def runs(process: Process, words: tuple[str, ...]) -> bool:
    return isinstance(process.command, Invocation) and process.command.words == words


def _free_name(wanted: Path, folder: Path) -> Path:
    """The recorder never overwrites, so without this it could not be started twice."""
    numbered = (wanted.parent / f"{wanted.stem}-{number}{wanted.suffix}" for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not (folder / path).exists())
