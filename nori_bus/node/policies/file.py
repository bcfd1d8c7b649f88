"""A policies file, checked whole as a launch file is. docs/policies.md describes it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nori_bus.errors import BusError, listing, suggestion
from nori_bus.files.document import YamlValue, read_yaml
from nori_bus.launch.flags import as_the_child_will_be
from nori_bus.launch.plugins import culprit
from nori_bus.launch.reading import VARIABLE_NAME, Reader
from nori_bus.node.policies.settings import Lineup, PolicySettings
from nori_bus.plugins import ADAPTERS
from nori_bus.policy.loading import check_settings
from nori_bus.process.flags import SECONDS
from nori_bus.wire.topics import check_name

VERSION = 1
MAX_POLICIES = 64

_LIMITS = ("max-age-s", "max-skew-s", "hang-after-s")
_POLICY_KEYS = ("kind", "model", "set", "camera", "shadow-of", "env", *_LIMITS)


def read_policies_file(path: Path, defaults: PolicySettings, *, imports_adapters: bool = False) -> Lineup:
    """`defaults` holds the limits that a policy does not give. `imports_adapters` checks their settings too."""
    reader = Reader(path.absolute().parent, os.environ)
    with reader.checking(path):
        document = read_yaml(path)
        top = reader.top_level(document, VERSION, ("default", "policies"))
        listed = top["policies"].entries() if "policies" in top else {}
        if not 1 <= len(listed) <= MAX_POLICIES:
            raise top.get("policies", document).problem(f"name 1 to {MAX_POLICIES} policies under `policies`")
        given: dict[str, dict[str, YamlValue]] = {}
        for name, entry in listed.items():
            with reader.noting(entry):
                given[check_name(name, "policy")] = reader.known(entry.entries(), _POLICY_KEYS)
        live = [name for name in listed if "shadow-of" not in given.get(name, ())]
        policies = {name: _policy(listed[name], keys, live, reader, defaults) for name, keys in given.items()}
        for name in policies if imports_adapters and not reader.problems else ():
            _check_adapter(policies[name], listed[name], given[name].get("set"), reader)
        if "default" not in top and len(live) != 1:
            raise document.problem(
                f"say which policy a client gets if it names none: `default:`, one of {listing(live)}"
            )
        default = _live_name(top["default"], live, reader) if "default" in top else live[0]
    return Lineup(default, policies)


def _policy(
    entry: YamlValue, given: Mapping[str, YamlValue], live: list[str], reader: Reader, defaults: PolicySettings
) -> PolicySettings:
    if "kind" not in given:
        reader.note(entry.problem("give its `kind`, such as lerobot or onnx"))
    settings = replace(defaults, folder=str(reader.folder))
    for key, value in given.items():
        with reader.noting(value):
            settings = _with(settings, key, value, live, reader)
    return settings


def _with(settings: PolicySettings, key: str, value: YamlValue, live: list[str], reader: Reader) -> PolicySettings:
    match key:
        case "kind":
            ADAPTERS.check(kind := reader.text(value))
            return replace(settings, kind=kind)
        case "model" | "set":
            pairs = {"model": value} if key == "model" else value.entries()
            if pairs.keys() & settings.adapter_settings.keys():
                raise value.problem("give `model` here or under `set`, not both")
            texts = {name: reader.setting(item) for name, item in pairs.items()}
            return replace(settings, adapter_settings={**settings.adapter_settings, **texts})
        case "camera":
            return replace(settings, cameras={name: reader.text(item) for name, item in value.entries().items()})
        case "shadow-of":
            return replace(settings, shadow_of=_live_name(value, live, reader))
        case "env":
            if not all(re.fullmatch(VARIABLE_NAME, name) for name in value.entries()):
                raise value.problem("a variable's name holds only letters, digits and _")
            return replace(settings, env={name: reader.text(item) for name, item in value.entries().items()})
        case "max-age-s":
            return replace(settings, max_age_s=reader.convert(value, SECONDS), link_allowance_s=0.0)
        case _:
            return replace(settings, **{key.replace("-", "_"): reader.convert(value, SECONDS)})


def _check_adapter(settings: PolicySettings, entry: YamlValue, given: YamlValue | None, reader: Reader) -> None:
    try:
        with as_the_child_will_be(replace(reader, variables=settings.env)):
            check_settings(settings.kind, settings.adapter_settings)
    except BusError as error:
        reader.note(culprit(error, given, entry).problem(error.message))


def _live_name(value: YamlValue, live: list[str], reader: Reader) -> str:
    if (name := reader.text(value)) not in live:
        raise value.problem(
            f"this must name a policy that is no shadow, not {name[:80]}; {suggestion(name[:80], live)}"
        )
    return name
