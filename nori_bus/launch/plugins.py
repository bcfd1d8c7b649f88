"""The settings that flags pass on to an adapter or a driver, checked without loading a model or touching hardware."""

from nori_bus.errors import BusError
from nori_bus.files.document import YamlValue
from nori_bus.launch.commands import NODE, ROBOT
from nori_bus.launch.flags import Invocation, as_the_child_will_be
from nori_bus.launch.reading import Reader, proper_name
from nori_bus.plugins import ADAPTERS, DRIVERS, Plugins
from nori_bus.policy.settings import adapter_settings

_PLUGINS: dict[tuple[str, ...], Plugins] = {NODE: ADAPTERS, ROBOT: DRIVERS}


def check_plugin(invocation: Invocation, flags: YamlValue, reader: Reader, *, imports: bool) -> None:
    """Without `imports`, only its name: the import can take torch into the launcher."""
    if not (plugins := _PLUGINS.get(invocation.words)):
        return
    given = {proper_name(name): value for name, value in flags.entries().items()}
    if invocation.words == NODE and bool(invocation.parsed["kind"]) == bool(invocation.parsed["policies"]):
        raise flags.problem("`node` needs kind, or else policies")
    try:
        if name := invocation.parsed[plugins.term]:
            plugins.check(name)
    except BusError as error:
        raise given.get(plugins.term, flags).problem(error.message) from None
    if imports:
        try:
            with as_the_child_will_be(reader):
                (_check_adapter if invocation.words == NODE else _check_driver)(invocation)
        except BusError as error:
            raise culprit(error, given.get("set"), flags).problem(error.message) from None


def _check_adapter(invocation: Invocation) -> None:
    from nori_bus.policy.loading import check_settings

    parsed = invocation.parsed
    if parsed["kind"]:
        check_settings(parsed["kind"], adapter_settings(parsed["model"], parsed["settings"]))


def _check_driver(invocation: Invocation) -> None:
    from nori_bus.robot.driver import build_driver

    parsed = invocation.parsed
    if not parsed["driver"] and not parsed["flags"]:
        raise BusError("bad_setting", "name the robot, with `driver` or with LeRobot's `robot.type`")
    build_driver(parsed["driver"] or "lerobot", parsed["settings"], parsed["flags"])


def culprit(error: BusError, settings: YamlValue | None, otherwise: YamlValue) -> YamlValue:
    """The setting that the error is about."""
    for name, value in settings.entries().items() if settings and isinstance(settings.content, dict) else ():
        if error.message.startswith((f"there is no setting {name};", f"{name}=")):
            return value
    return otherwise
