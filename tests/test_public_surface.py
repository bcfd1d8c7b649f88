"""What docs/api.md promises, held against `public-surface.txt`.

After adding to it, run `python -m tests.test_public_surface`. The file only grows: when a function gains an argument,
its earlier line stays, and must still hold.
"""

import ast
import re
import typing
from pathlib import Path

import click
import pytest

from nori_bus.errors import Code
from tests.support.commands import ROOT
from tests.support.surface import ENTRY_POINTS, EXPORTS, commands, methods_of, surface, variables

SNAPSHOT = Path(__file__).with_name("public-surface.txt")
PAGE = ROOT / "docs/api.md"


def snapshot():
    sections = [section.strip().splitlines() for section in SNAPSHOT.read_text().split("## ")[1:]]
    return {title: lines for title, *lines in sections}


def facts(line):
    """What a program may rely on, given one line. A later line keeps the promise if it has all these facts."""
    if signature := re.fullmatch(r"([\w., ]+)\((.*)\)", line):
        name, arguments = signature[1], ast.parse(f"def _({signature[2]}): ...").body[0].args
        ordered = [*arguments.posonlyargs, *arguments.args]
        defaults = [*[None] * (len(ordered) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
        given = dict(zip([one.arg for one in (*ordered, *arguments.kwonlyargs)], defaults, strict=True))
        return {
            (name, "needs", *(argument for argument, default in given.items() if not default)),
            *((name, argument, ast.unparse(default)) for argument, default in given.items() if default),
            *((name, at, one.arg) for at, one in enumerate(ordered)),
            *(
                (name, "takes any", bool(rest is arguments.kwarg))
                for rest in (arguments.vararg, arguments.kwarg)
                if rest
            ),
        }
    if flag := re.fullmatch(r"(nori-bus[a-z0-9 ]*) (-.*)", line):
        names, *remarks = flag[2].split("  ")
        kept = ["exists", *(part for remark in remarks for part in remark.split("|") if part != "required")]
        return {
            (flag[1], name, fact)
            for name in names.split()
            for fact in kept + ["optional"] * ("required" not in remarks)
        }
    if argument := re.fullmatch(r"(nori-bus[a-z0-9 ]*) (\[?)([A-Z-].*?)]?(\.\.\.)?", line):
        kept = {"exists", argument[2] and "optional", argument[4] and "repeats"} - {"", None}
        return {(argument[1], name, fact) for name in argument[3].split(" | ") for fact in kept}
    return {line}


@pytest.mark.parametrize(
    ("promised", "now", "holds"),
    [
        ("f(a, *, b=1)", "f(a, c=2, *, d=3, b=1)", True),
        ("f(a, b=1)", "f(a, c=2, b=1)", False),
        ("f(a, b=1)", "f(a, b=2)", False),
        ("f(a)", "f(a, *, b)", False),
        ("nori-bus x --a  p|q  required", "nori-bus x --a --b  p|q|r", True),
        ("nori-bus x --a", "nori-bus x --a  required", False),
        ("nori-bus x --a  default 1", "nori-bus x --a  default 2", False),
        ("nori-bus x IN", "nori-bus x IN...", True),
        ("nori-bus x [IN]", "nori-bus x IN", False),
    ],
)
def test_a_line_may_widen_and_may_not_narrow(promised, now, holds):
    assert (facts(promised) <= facts(now)) == holds


def test_the_surface_is_the_one_that_was_promised():
    promised, found = snapshot(), surface()
    for title in {*promised, *found}:
        true = {fact for line in found[title] for fact in facts(line)}
        broken = [line for line in promised.get(title, ()) if not facts(line) <= true]
        assert broken == [], "these were promised, and must keep working"
        new = [line for line in found[title] if line not in promised.get(title, ())]
        assert new == [], "if this is meant to be public, run `python -m tests.test_public_surface`"


def our_types(hint):
    if isinstance(hint, type) and hint.__module__.startswith("nori_"):
        yield hint
    for argument in typing.get_args(hint):
        yield from our_types(argument)


@pytest.mark.parametrize("cls", [value for value in EXPORTS.values() if isinstance(value, type)])
def test_every_type_that_a_public_class_takes_or_gives_is_exported(cls):
    annotated = [cls, *(function for _, function, _ in methods_of(cls))]
    hints = [hint for each in annotated for hint in typing.get_type_hints(each).values()]
    assert {found for hint in hints for found in our_types(hint)} <= set(EXPORTS.values())


def test_the_page_names_all_of_it():
    words = set(re.findall(r"[\w.-]+", " ".join(re.findall(r"`([^`]+)`", PAGE.read_text()))))
    groups = {group for group in ENTRY_POINTS.groups if group.startswith("nori_bus.")}
    assert {*EXPORTS, *groups, *typing.get_args(Code)} - words == set()
    reference = (ROOT / "docs/commands.md").read_text()  # to which the page leaves the commands
    assert [name for name, _ in commands() if f"`{name}" not in reference] == []
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [variable for variable in variables() if variable not in docs] == []


def test_the_examples_import_nothing_private():
    pages = "".join(path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    assert (
        re.findall(r"^(?:from|import) nori_(?:bus\.(?!sdk )|adapters(?!\.graphs )|bridges).*", pages, re.MULTILINE)
        == []
    )
    for path in (ROOT / "examples").rglob("*.py"):
        modules = {node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)}
        assert {module for module in modules if module.startswith("nori_")} <= {"nori_bus", "nori_bus.sdk"}, path


def test_no_flag_takes_nan():
    for words, command in commands():
        for parameter in command.params:
            if isinstance(parameter.type, click.types.FloatParamType):
                with pytest.raises(click.BadParameter):
                    parameter.type.convert("nan", parameter, None)
                    pytest.fail(f"{words} {parameter.opts} takes nan")


if __name__ == "__main__":
    before = snapshot()
    grown = {title: dict.fromkeys([*before.get(title, ()), *lines]) for title, lines in surface().items()}
    SNAPSHOT.write_text("\n".join("\n".join([f"## {title}", *lines, ""]) for title, lines in grown.items()))
