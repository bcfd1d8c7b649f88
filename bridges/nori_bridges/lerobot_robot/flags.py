"""`--robot.*` flags, parsed by LeRobot into the config of one of its robots, or of a plug-in's."""

import dataclasses
import logging
import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from nori_bus import BusError, printable
from nori_bus.sdk import listing, needs_extra, suggestion

with needs_extra("lerobot"):
    import draccus
    import lerobot.cameras
    import lerobot.robots
    from lerobot.configs import parser
    from lerobot.robots import RobotConfig
    from lerobot.utils.import_utils import register_third_party_plugins

log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Flags:
    robot: RobotConfig


def parse_flags(flags: Sequence[str]) -> Any:
    _register_types()
    arguments = list(flags)
    for flag, package in parser.parse_plugin_args(parser.PLUGIN_DISCOVERY_SUFFIX, arguments).items():
        with refusing(f"--{flag}"):
            parser.load_plugin(package)
        arguments = parser.filter_arg(flag, arguments)
    kind, known = parser.parse_arg("robot.type", arguments), RobotConfig.get_known_choices()
    if kind is None and parser.parse_arg("config_path", arguments) is None:
        raise BusError("bad_setting", f"give --robot.type, one of {listing(sorted(known))}")
    if kind is not None and kind not in known:
        raise BusError("bad_setting", f"LeRobot has no robot {printable(kind)}; {suggestion(kind, known)}")
    with refusing("LeRobot refused the --robot flags"):
        return draccus.parse(_Flags, args=arguments, prog="nori-bus robot", exit_on_error=False).robot


def _register_types() -> None:
    """Each of LeRobot's robots and cameras registers its type when its package is imported."""
    for parent in (lerobot.robots, lerobot.cameras):
        for module in pkgutil.iter_modules(parent.__path__, f"{parent.__name__}."):
            try:
                import_module(module.name)
            except ImportError as error:
                log.debug("%s is not available: %s", module.name, error)
    register_third_party_plugins()


@contextmanager
def refusing(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f" ({error.__cause__})" if error.__cause__ and str(error.__cause__) not in str(error) else ""
        raise BusError("bad_setting", f"{what}: {printable(' '.join(f'{error}{cause}'.split()))}") from error
