"""The public surface as the code has it now, one line for each member, flag, setting and format."""

import ast
import dataclasses
import inspect
import re
import typing
from importlib.metadata import distribution

import click
import msgspec

import nori_bus
from nori_bus import BusError, pytest_plugin, sdk
from nori_bus.cli.main import cli
from nori_bus.errors import Code
from nori_bus.keys import certificates
from nori_bus.launch import file as launch_file
from nori_bus.recording import format as recording_format
from nori_bus.replay.gates import Gates
from nori_bus.sdk import limits, recordings
from nori_bus.wire import codec
from tests.support.commands import ROOT

# Our own modules share these, so they have no underscore.
INTERNAL = {
    *("Failure.of", "Call.without_depth", "Controls.__init__", "Subscription.__init__", "Subscription.on_drop"),
    *("Latch.apply", "Latch.report", "Latch.is_held", "Latch.set_task_here", "Client.sender"),
    "NORI_BUS_ANNOUNCE_TO",
}
EXPORTS = {name: getattr(nori_bus, name) for name in nori_bus.__all__}
# Of these classes of the SDK, only the members named here are promised.
SDK_MEMBERS = {
    "ActionSpace": "__init__ names declared kinds of distance nearest",
    "Address": "host port parse",
    "Choice": "",
    "Clip": "name streams has_corrections",
    "Container": "__init__ name profile size_bytes read_bytes faults packets",
    "Episode": "robot number run outcome score note task policy checkpoint",
    "Progress": "__init__",
    "RecordingWriter": "__init__ messages size_bytes write flush close",
    "Row": "time_s values task role",
    "Stream": "feature shape names is_from_calls",
    "YamlProblem": "line column",
    "YamlValue": "content line column problem text items entries",
}
PACKAGES = ("nori_bus", "adapters/nori_adapters", "bridges/nori_bridges", "foreign/nori_foreign")
SOURCES = [path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
ENTRY_POINTS = distribution("nori-bus").entry_points


def arguments_of(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def methods_of(cls):
    """And its properties, as functions."""
    for name, member in vars(cls).items():
        is_public = not name.startswith("_") or (name == "__init__" and not dataclasses.is_dataclass(cls))
        function = member.fget if isinstance(member, property) else getattr(cls, name, None)
        if (
            is_public
            and callable(function)
            and inspect.isroutine(function)
            and f"{cls.__name__}.{name}" not in INTERNAL
        ):
            yield name, function, isinstance(member, property)


def fields_of(cls):
    if issubclass(cls, msgspec.Struct):
        return list(cls.__struct_fields__)
    assigned = re.findall(r"^ +self\.([a-z]\w*)(?::.*)? = ", inspect.getsource(cls), re.MULTILINE)
    names = dict.fromkeys([*inspect.get_annotations(cls), *assigned])
    return [name for name in names if f"{cls.__name__}.{name}" not in INTERNAL]


def python_lines(exports=EXPORTS):
    for name, value in exports.items():
        if not inspect.isclass(value) or typing.get_origin(value):
            yield name + (arguments_of(value) if inspect.isfunction(value) else "")
            continue
        yield from (f"{name}.{field}" for field in fields_of(value))
        for method, function, is_property in methods_of(value):
            yield f"{name}.{method}{'' if is_property else arguments_of(function)}"


def sdk_lines(module):
    for name in module.__all__:
        lines = list(python_lines({name: getattr(module, name)}))
        if name in SDK_MEMBERS:
            assigned = re.findall(r"\bself\.(\w+)(?=[\w., ]* = )", inspect.getsource(getattr(module, name)))
            by_member = {re.split(r"\W", line)[1]: line for line in (*(f"{name}.{one}" for one in assigned), *lines)}
            lines = [by_member[member] for member in SDK_MEMBERS[name].split()] or [name]
        yield from (re.sub("<function .*? at 0x\\w+>", "...", line) for line in lines)


def commands(command=cli, words=("nori-bus",)):
    yield " ".join(words), command
    for name in command.list_commands(context := click.Context(command)) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(context, name), (*words, name))


def command_lines():
    for words, command in commands():
        yield words
        for parameter in command.params:
            if not getattr(parameter, "hidden", False):
                yield f"{words} {flag_line(parameter, command)}"


def flag_line(parameter, command):
    if isinstance(parameter, click.Argument):
        return parameter.metavar or parameter.name.upper()
    default = (command.context_settings.get("default_map") or {}).get(parameter.name, parameter.default)
    is_stated = isinstance(default, str | int | float | list) and default is not False
    remarks = [
        "|".join(getattr(parameter.type, "choices", ())),
        "required" * parameter.required,
        "repeats" * parameter.multiple,
        f"default {default!r}" * is_stated,
        f"${parameter.envvar}" * bool(parameter.envvar),
    ]
    return "  ".join(filter(None, [" ".join(parameter.opts), *remarks]))


def constructor_of(class_name):
    """Read from the source, since importing an adapter can bring in TensorFlow."""
    (source,) = [source for source in SOURCES if f"\nclass {class_name}(" in source]
    (cls,) = [node for node in ast.parse(source).body if getattr(node, "name", None) == class_name]
    own = [node.args for node in cls.body if getattr(node, "name", None) == "__init__"]
    return own[0] if own else constructor_of(cls.bases[0].id)


def setting_lines():
    for flag, group in (("--kind", "nori_bus.adapters"), ("--driver", "nori_bus.drivers")):
        for entry_point in sorted(ENTRY_POINTS.select(group=group), key=lambda entry_point: entry_point.name):
            found = constructor_of(entry_point.attr)
            defaults = [*[None] * (len(found.args) - len(found.defaults)), *found.defaults, *found.kw_defaults]
            for setting, default in list(zip([*found.args, *found.kwonlyargs], defaults, strict=True))[1:]:
                shown = "..." if isinstance(default, ast.Name) else default and ast.unparse(default)
                yield f"{flag} {entry_point.name}: {setting.arg}" + (f"={shown}" if shown else "")


def variables():
    return sorted(set(re.findall(r'"((?:NORI|MOLMOACT|MODEL|GEMMA)_[A-Z0-9_]+|PORT)"', "".join(SOURCES))) - INTERNAL)


def graphs_lines():
    """Read from the source, since the robot's side of the tests has no torch."""
    (source,) = [source for source in SOURCES if "\nclass Recorded:" in source]
    (cls,) = [node for node in ast.parse(source).body if getattr(node, "name", None) == "Recorded"]
    for node in cls.body:
        if isinstance(node, ast.FunctionDef) and not re.match("_[a-z]", node.name):
            for argument in ast.walk(node.args):
                argument.annotation = None
            arguments = re.sub("^self(, /)?(, )?", "", ast.unparse(node.args))
            yield f"Recorded.{node.name}" + ("" if node.decorator_list else f"({arguments})")


def surface():
    sections = {
        "Python": python_lines(),
        **{module.__name__: sdk_lines(module) for module in (sdk, limits, recordings)},
        "nori_adapters.graphs": graphs_lines(),
        "pytest": [
            f"nori_node, nori_replay{arguments_of(pytest_plugin._replay)}",
            *(f"gate {field.name}" for field in dataclasses.fields(Gates)),
        ],
        "Entry points": sorted(f"{entry_point.group}: {entry_point.name}" for entry_point in ENTRY_POINTS),
        "Commands": command_lines(),
        "Settings": setting_lines(),
        "Environment variables": variables(),
        "Error codes": (code + "  retryable" * BusError(code, "").retryable for code in typing.get_args(Code)),
        "Formats": [
            f"wire {codec.VERSION}",
            *(f"wire op {op}" for op in sorted({*codec._TO_NODE, *codec._TO_CLIENT})),
            f"keys {certificates.FORMAT}",
            f"launch {launch_file.VERSION}",
            *(f"launch key {key}" for key in launch_file._PROCESS_KEYS),
            f"recording {recording_format.PROFILE}",
        ],
    }
    return {title: list(dict.fromkeys(lines)) for title, lines in sections.items()}
