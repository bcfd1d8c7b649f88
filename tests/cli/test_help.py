"""`--help`, the page that is made from it, and shell completion."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import click
import pytest

from tests.support.commands import ROOT, nori_bus
from tests.support.docs import documented_block
from tests.support.surface import commands

COMMANDS = dict(commands())


@pytest.mark.parametrize("words", [words for words, command in COMMANDS.items() if isinstance(command, click.Group)])
def test_a_group_gives_each_description_whole(words):
    shown = " ".join(nori_bus(*words.split()[1:], "--help").stdout.split())
    children = {name: command for name, command in COMMANDS.items() if name.rpartition(" ")[0] == words}
    assert children and "From plug-ins" not in shown
    for name, command in children.items():
        summary = " ".join(command.help.partition("\n\n")[0].split())
        assert f"{name.split()[-1]} {summary}".replace("- ", "-") in shown.replace("- ", "-")


def test_every_flag_says_what_it_is_for():
    options = [(words, flag) for words, command in COMMANDS.items() for flag in command.params]
    shown = [(words, flag) for words, flag in options if isinstance(flag, click.Option) and not flag.hidden]
    assert [f"{words} {flag.opts[0]}" for words, flag in shown if not flag.help] == []


def test_the_command_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/command_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `python scripts/command_reference.py`"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("rec", {"record", "recover"}), ("bridge ope", {"openpi"}), ("robot --encoding ''", {"jpeg", "raw"})],
)
def test_bash_completes_with_the_documented_line(typed, offered):
    (line,) = re.findall(r".*bash_source.*", documented_block("commands.md", "bash_source"))
    press_tab = f"""{line}
        COMP_WORDS=(nori-bus {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $(complete -p nori-bus | sed 's/.*-F //'); echo "${{COMPREPLY[@]}}" """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", press_tab], capture_output=True, text=True, env={**os.environ, "PATH": path})
    assert set(done.stdout.split()) == offered, done.stderr
