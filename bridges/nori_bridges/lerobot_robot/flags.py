"""`--robot.*` and `--teleop.*` flags, parsed by LeRobot into the config of one of its devices, or of a plug-in's."""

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
    import lerobot.teleoperators
    from lerobot.configs import parser
    from lerobot.robots import RobotConfig
    from lerobot.teleoperators import TeleoperatorConfig
    from lerobot.utils.import_utils import register_third_party_plugins

log = logging.getLogger(__name__)


# By the flags' prefix: the base of its configs, and the packages that register them.
_PARTS = {
    "robot": (RobotConfig, (lerobot.robots, lerobot.cameras)),
    "teleop": (TeleoperatorConfig, (lerobot.teleoperators,)),
}


def parse_flags(flags: Sequence[str], part: str = "robot") -> Any:
    base, packages = _PARTS[part]
    _register_types(packages)
    arguments = list(flags)
    for flag, package in parser.parse_plugin_args(parser.PLUGIN_DISCOVERY_SUFFIX, arguments).items():
        with refusing(f"--{flag}"):
            parser.load_plugin(package)
        arguments = parser.filter_arg(flag, arguments)
    kind, known = parser.parse_arg(f"{part}.type", arguments), base.get_known_choices()
    if kind is None and parser.parse_arg("config_path", arguments) is None:
        raise BusError("bad_setting", f"give --{part}.type, one of {listing(sorted(known))}")
    if kind is not None and kind not in known:
        raise BusError("bad_setting", f"LeRobot has no {part} {printable(kind)}; {suggestion(kind, known)}")
    with refusing(f"LeRobot refused the --{part} flags"):
        holder = dataclasses.make_dataclass("Flags", [(part, base)])
        return getattr(draccus.parse(holder, args=arguments, prog="nori-bus robot", exit_on_error=False), part)


def _register_types(packages: Sequence[Any]) -> None:
    """Each of LeRobot's devices registers its type when its package is imported."""
    for parent in packages:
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
