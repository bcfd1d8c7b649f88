"""What launch files and policies files are read with: keys, variables, and a list of what is wrong."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from nori_bus.errors import BusError, printable, suggestion
from nori_bus.files.document import YamlProblem, YamlValue

MAX_TEXT_CHARS = 100_000  # Linux passes no argument over 128 KiB
VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"

_MAX_PROBLEMS = 20
_REFERENCE = re.compile(
    rf"\$(?:\$|(?P<bare>{VARIABLE_NAME})|\{{(?P<name>{VARIABLE_NAME})(?::-(?P<default>[^{{}}]*))?\}}|(?P<broken>\{{))"
)


class TooManyProblems(Exception):
    pass


class BadFile(BusError):
    def __init__(self, path: Path, problems: list[YamlProblem]) -> None:
        self.lines = [
            printable(str(path)) + (f":{problem.line}:{problem.column}" if problem.line else "") + f": {problem}"
            for problem in sorted(problems, key=lambda problem: problem.line)
        ]
        super().__init__("bad_setting", "; ".join(self.lines))


@dataclass(frozen=True)
class Reader:
    folder: Path
    variables: Mapping[str, str]
    problems: list[YamlProblem] = field(default_factory=list)

    @contextmanager
    def checking(self, path: Path) -> Iterator[None]:
        """Around the reading of a whole file. At its end, all the problems are raised as one."""
        with suppress(TooManyProblems), self.noting(YamlValue(None, 0, 0)):
            yield
        if self.problems:
            raise BadFile(path, self.problems)

    def top_level(self, document: YamlValue, version: int, names: Collection[str]) -> dict[str, YamlValue]:
        """Its entries, once its version is known to be ours. Those that start with `x-` are for anchors."""
        entries = {key: value for key, value in document.entries().items() if not proper_name(key).startswith("x-")}
        given = next((value for key, value in entries.items() if proper_name(key) == "version"), None)
        if given and given.text().strip() not in (f"{version}", f"{version}.0"):
            raise given.problem(f"this nori-bus reads version {version}, not {given.text()[:80]}")
        top = self.known(entries, ("version", *names))
        if not given:
            self.note(document.problem(f"start the file with `version: {version}`"))
        return top

    @contextmanager
    def noting(self, value: YamlValue) -> Iterator[None]:
        """Note the block's problem and read on, so that one run lists them all."""
        try:
            yield
        except YamlProblem as problem:
            self.note(problem)
        except (BusError, click.ClickException) as error:
            self.note(value.problem(error.message))

    def note(self, problem: YamlProblem) -> None:
        self.problems.append(problem)
        if len(self.problems) >= _MAX_PROBLEMS:
            raise TooManyProblems

    def known(self, entries: Mapping[str, YamlValue], names: Collection[str]) -> dict[str, YamlValue]:
        """The entries under their proper names, whatever their letter case, and with `_` or `-`."""
        found: dict[str, YamlValue] = {}
        for key, value in entries.items():
            if (name := proper_name(key)) not in names:
                self.note(value.problem(f"unknown key; {suggestion(name[:80], names)}"))
            elif name in found:
                self.note(value.problem(f"{name} is given twice; the other is on line {found[name].line}"))
            else:
                found[name] = value
        return found

    def text(self, value: YamlValue) -> str:
        """With its variables and a leading `~/` filled in. What a variable holds is not searched for more."""
        length = len(value.text())

        def fill(reference: re.Match[str]) -> str:
            nonlocal length
            length += len(filling := self._filling(reference, value)) - len(reference[0])
            return filling if length <= MAX_TEXT_CHARS else ""

        text = _REFERENCE.sub(fill, value.text())
        if max(length, len(text)) > MAX_TEXT_CHARS:
            raise value.problem(f"over {MAX_TEXT_CHARS} characters")
        if re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
            raise value.problem("it holds a character that no command line can carry")
        return str(Path.home()) + text[1:] if text.startswith("~/") else text

    def setting(self, value: YamlValue) -> str:
        """As `--set` takes it: a list is `a,b`, and a map `a:x,b:y`."""
        if isinstance(value.content, dict):
            parts = [f"{key}:{self.text(item)}" for key, item in value.entries().items()]
        elif isinstance(value.content, list):
            parts = [self.text(item) for item in value.items()]
        else:
            return self.text(value)
        if any("," in part for part in parts):
            raise value.problem("a comma separates the members of this setting, so none may hold one")
        return ",".join(parts)

    def convert(self, value: YamlValue, wanted: "click.ParamType[Any]") -> Any:
        """By the rules of the command line, and with its words."""
        try:
            return wanted.convert(self.text(value), None, None)
        except click.BadParameter as error:
            raise value.problem(error.message) from None

    def _filling(self, reference: re.Match[str], value: YamlValue) -> str:
        if reference["broken"]:
            raise value.problem("write a variable as ${NAME} or ${NAME:-default}, and a dollar sign as $$")
        if not (name := reference["bare"] or reference["name"]):
            return "$"
        if reference["default"] is not None:
            return self.variables.get(name) or reference["default"]
        if name not in self.variables:
            raise value.problem(f"the variable {name} is not set: set it, or write ${{{name}:-default}}")
        return self.variables[name]


def proper_name(key: str) -> str:
    return key.strip().lower().replace("_", "-").removeprefix("--")
