"""What the docs, comments and launch files point to must exist: pages, headings, files, commands and flags."""

import re
import shlex

import click
import pytest

from tests.support.commands import ROOT
from tests.support.docs import parsed_command

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAUNCH_FILES = sorted(ROOT.glob("launch/*.yaml"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each relative link, as its file and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(path):
    """The arguments of each `nori-bus` in a page's shell blocks, or in the comment that opens a launch file."""
    pattern = r"^```(?:sh|console)\n(.*?)^```" if path.suffix == ".md" else r"^#   (.*?\n)"
    text = "".join(re.findall(pattern, path.read_text(), re.DOTALL | re.MULTILINE)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?<!\S)nori-bus ([^&>\n]*)", text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) - {path.resolve() for path, _ in links(PAGES[0])} == set()


def test_every_file_that_is_named_exists():
    sources = [
        path for folder in ("nori_bus", "adapters", "bridges", "foreign") for path in (ROOT / folder).rglob("*.py")
    ]
    path_pattern = r"\b(?:benchmarks|docs|examples|launch|nori_bus|scripts|tests)/[\w/-]+\.\w+"
    for path in (*PAGES, *LAUNCH_FILES, *sources):
        named = re.findall(path_pattern, path.read_text())
        assert [name for name in named if not (ROOT / name).exists()] == [], path
    steps = re.findall(r"`((?:\w+/)+\w+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert steps and [step for step in steps if not (ROOT / "nori_bus" / step).exists()] == []


def test_no_command_is_refused_for_its_flags():
    shown = [(path.name, arguments) for path in (*PAGES, *LAUNCH_FILES) for arguments in commands(path)]
    assert len(shown) > 50
    for name, arguments in shown:
        try:
            given = parsed_command(arguments).params
        except click.UsageError as error:
            pytest.fail(f"{name}: nori-bus {shlex.join(arguments)}: {error.format_message()}")
        assert all(flag.startswith(("--robot.", "--teleop.")) for flag in given.get("flags", ())), (name, arguments)
