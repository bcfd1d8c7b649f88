"""Adapters, drivers and teleoperators, found by an entry point's name or as `module:Class`. Ours are no different."""

import sys
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple, TypeVar

from nori_bus.errors import BusError, printable, suggestion

Base = TypeVar("Base")


class Plugins(NamedTuple):
    term: str  # the flag that names one
    group: str

    def check(self, name: str) -> None:
        """Refuse a name that nobody has heard of, without importing anything."""
        file, _, class_name = name.partition(":")
        if file.endswith(".py") or "/" in file:
            meant = printable(f"{Path(file).stem}:{class_name or 'Class'}", 80)
            raise BusError(
                "bad_setting", f"a {self.term} is not a path: from its folder, give module:Class, as in {meant}"
            )
        if ":" not in name and name not in (installed := entry_points(group=self.group).names):
            known = suggestion(shown := printable(name, 80), installed)
            raise BusError("bad_setting", f"there is no {self.term} {shown}; {known}, or module:Class")

    def find(self, name: str, base: type[Base]) -> type[Base]:
        self.check(name)
        found = _import_class(name) if ":" in name else entry_points(group=self.group)[name].load()
        if not (isinstance(found, type) and issubclass(found, base)):
            raise BusError("bad_setting", f"{printable(name)} is not a subclass of nori_bus.{base.__name__}")
        return found


ADAPTERS = Plugins("kind", "nori_bus.adapters")
DRIVERS = Plugins("driver", "nori_bus.drivers")
TELEOPERATORS = Plugins("teleoperator", "nori_bus.teleoperators")


def _import_class(name: str) -> object:
    module_name, _, class_name = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that a stray file cannot shadow a library
    try:
        return getattr(import_module(module_name), class_name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise BusError("bad_setting", f"cannot import {printable(name)}: {error}") from error
