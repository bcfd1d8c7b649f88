"""What a launch file means, and what is said of a wrong one."""

import json
import os
import sys
from pathlib import Path

import click
import pytest

from nori_bus.launch.commands import argv_of
from nori_bus.launch.file import read_launch_file
from nori_bus.launch.process import Ready
from tests.support.commands import nori_bus
from tests.support.launch import launch_file, problems, read

SAMPLE = Path(__file__).with_name("samples") / "version-1.yaml"


def test_version_1_keeps_its_meaning():
    processes = read(SAMPLE)
    assert list(processes) == ["policy", "prepare", "recorder", "cameras", "arm"]
    policy, _, recorder, cameras, arm = processes.values()
    assert policy.command.parsed["settings"] == {"compute_ms": "20", "joints": "a,b,c,d,e,f"}
    assert policy.command.parsed["bind"] == recorder.command.parsed["node"] == "tcp://127.0.0.1:7555"
    assert (policy.restart, policy.max_restarts, policy.backoff_s, policy.max_backoff_s) == ("always", 9, 1.5, 20)
    assert policy.ready_within_s == 1200
    assert recorder.command.parsed["patterns"] == ("arm1/*", "arm2/state")
    assert recorder.command.argv[-2:] == ["--", "run.mcap"]
    assert recorder.optional and recorder.command.parsed["no_images"]
    assert cameras.command == ("sh", "-c", 'echo "$GREETING"; sleep 600')
    assert (cameras.env["GREETING"], cameras.ready, cameras.stop_within_s) == ("hello", Ready("hello", 7555), 3)
    assert cameras.robot and cameras.restart == "never"
    assert processes["prepare"].ready.exit
    assert arm.robot and arm.ends_launch and arm.moves_after_restart and arm.after == ("policy", "cameras")
    wanted = {"task": "pick up the cup, s'il te plaît", "cameras": {"front": "top"}, "speed": 0.5, "start": False}
    assert {name: arm.command.parsed[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "{run: node, flags: {kind: fake, max-agee-s: 1}}",
            "3:38: processes.p.flags.max-agee-s: unknown key; did you mean max-age-s?",
        ),
        (
            "{run: node, flags: {kind: fake, max-age-s: soon}}",
            "3:38: processes.p.flags.max-age-s: 'soon' is not a valid number",
        ),
        ("{run: node, flags: {kind: fake, max-age-s: nan}}", "nan is not a finite number"),
        ("{run: node, flags: {kind: fake, max-age-s: 1, max_age_s: 2}}", "max-age-s is given twice"),
        ("{run: node, flags: {kind: fake, insecure: maybe}}", "'maybe' is not a valid boolean"),
        ("{run: node, flags: {kind: fake, model: }}", "flags.model: expected one value, found nothing"),
        ("{run: node, flags: {kind: [fake]}}", "flags.kind: expected one value, found a list"),
        ("{run: node, flags: {kind: fake, bind: 'http://a'}}", "flags.bind: http://a is not a node's address"),
        ("{run: node, flags: {kind: fake, set: [a]}}", "flags.set: write KEY=VALUE"),
        ("{run: node, flags: {kind: fake, set: {joints: ['a,b']}}}", "set.joints: a comma separates"),
        ("{run: node, flags: {kind: fake, exit-with-stdin: true}}", "unknown key"),
        ("{run: node, flags: {kind: onxx}}", "flags.kind: there is no kind onxx; did you mean onnx?"),
        ("{run: node}", "3:3: processes.p.flags: `node` needs kind"),
        ("{run: nod}", "processes.p.run: there is no command nod; did you mean node?"),
        ("{run: node --kind fake}", "put --kind and the rest under `flags`"),
        ("{run: bridge}", "`nori-bus bridge` needs one of these after it"),
        ("{run: bridge htp}", "did you mean http?"),
        ("{run: bridge http, flags: {token-file: none}}", "flags.token-file: File 'none' does not exist"),
        ("{run: robot, flags: {driver: simm}}", "did you mean sim?"),
        ("{run: robot, flags: {driver: sim, sped: 1}}", "did you mean speed?"),
        ("{run: robot, flags: {driver: sim, speed: 2}}", "not in the range"),
        ("{command: echo, restrat: never}", "processes.p.restrat: unknown key; did you mean restart?"),
        ("{command: echo, kind: fake}", "processes.p.kind: unknown key"),
        ("{command: echo, restart: often}", "'often' is not one of"),
        ("{command: echo, max-restarts: 1.5}", "'1.5' is not a valid integer"),
        ("{command: echo, after: pp}", "there is no process pp; did you mean p?"),
        ("{command: echo, after: p}", "in a circle: p after p"),
        ("{command: echo, ready: {prot: 1}}", "did you mean port?"),
        ("{command: echo, ready: {exit: true, port: 1}}", "cannot be combined with `log` or `port`"),
        ("{command: echo, ready: {exit: true}, restart: always}", "cannot restart always"),
        ("{command: echo, run: node}", "give either `run`"),
        ("{command: echo, flags: {}}", "this goes with `run`"),
        ("{command: echo, env: {A=B: c}}", "a variable's name"),
        ("{command: echo, moves-after-restart: true}", "add `robot: true`"),
        ("{command: echo, robot: true, restart: on-failure}", "add `moves-after-restart: true`"),
        ("{command: python -m nori_bus robot --start}", "write this as `run: robot`"),
        ("{command: [sh, -c, 'nice nori-bus robot --start']}", "write this as `run: robot`"),
        ("{command: no-such-program}", "no-such-program is not an executable file on the PATH"),
        ("{command: ./side.yaml}", "./side.yaml is not an executable file"),
        ("{command: echo a > b}", "no shell runs this"),
        ("{command: echo 'a}", "no closing quotation"),
        ("{command: []}", "it is empty"),
        ("{command: echo $NOT_SET_ANYWHERE}", "the variable NOT_SET_ANYWHERE is not set"),
        ("{command: 'echo ${A'}", "write a variable as ${NAME}"),
        ('{command: [echo, "\\0"]}', "no command line can carry"),
        ('{command: echo, "\\e[2J": 1}', "processes.p.\\x1b[2J: unknown key"),
    ],
)
def test_a_problem_has_its_place_and_its_fix(tmp_path, text, message):
    (problem,) = problems(launch_file(tmp_path, f"p: {text}"))
    assert message in problem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("processes: {p: {command: echo}}", "start the file with `version: 1`"),
        ("version: 2\nnew-key: 1", "1:1: version: this nori-bus reads version 1, not 2"),
        ("version: 1\nproceses: {}", "2:1: proceses: unknown key; did you mean processes?"),
        ("version: 1\nprocesses:", "name 1 to 100 processes"),
        ("version: 1\nprocesses: {launch: {command: echo}}", "is not `launch`"),
        ("version: 1\nprocesses: {a: {command: echo, after: b}, b: {command: echo, after: a}}", "a after b after a"),
    ],
)
def test_problems_of_the_whole_file(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    assert message in problems(tmp_path / "bad.yaml")[-1]


def test_one_run_lists_every_problem_up_to_twenty(tmp_path):
    path = launch_file(tmp_path, "a: {run: node, flags: {kind: fake, modle: m, pub-port: x}}\nb: {run: nod}")
    assert [problem.partition(": ")[0] for problem in problems(path)] == ["3:38", "3:48", "4:7"]
    assert len(problems(launch_file(tmp_path, "\n".join(f"p{n}: {{run: nod}}" for n in range(50))))) == 20


def test_a_new_command_and_its_flags_need_no_word_in_the_launcher(tmp_path):
    @click.command()
    @click.option("--loud/--quiet", default=True)
    @click.option("--times", "-n", type=int, envvar="TIMES", required=True)
    @click.argument("names", nargs=-1)
    def greet(**flags): ...

    path = launch_file(tmp_path, "p: {run: greet, env: {TIMES: 3}, flags: {loud: false, names: [a, --b]}}")
    (process,) = read_launch_file(path, click.Group(commands=[greet]))
    assert process.command.parsed == {"loud": False, "times": 3, "names": ("a", "--b")}
    assert "TIMES" not in os.environ


def test_a_drivers_own_flags_pass_through(tmp_path):
    flags = "{robot.type: so101_follower, robot.cameras: {top: {fps: 30, serial: '0123', name: '7', flip: true}}}"
    kind, cameras = read(launch_file(tmp_path, f"p: {{run: robot, flags: {flags}}}"))["p"].command.parsed["flags"]
    assert kind == "--robot.type=so101_follower"
    assert json.loads(cameras.partition("=")[2]) == {"top": {"fps": 30, "serial": "0123", "name": "7", "flip": True}}


def test_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("WORDS", "two words $HOME")
    monkeypatch.setenv("EMPTY", "")
    path = launch_file(
        tmp_path,
        """
        p:
          env: {OWN: "${SHARED}b"}
          command: echo $WORDS ${EMPTY:-default} ${OWN} $$5 5$ ~/x
        q: {command: echo}
        """,
        top="env: {SHARED: a}",
    )
    processes = read(path)
    assert processes["p"].command == ("echo", "two words $HOME", "default", "ab", "$5", "5$", f"{Path.home()}/x")
    assert processes["q"].env["SHARED"] == "a" and "OWN" not in processes["q"].env


def test_variables_cannot_multiply_without_bound(tmp_path):
    env = "env:\n  A0: ab\n" + "".join(f"  A{n + 1}: {f'$A{n}' * 100}\n" for n in range(6))
    assert "env.A3: over 100000 characters" in problems(launch_file(tmp_path, "p: {command: echo}", env))[0]


def test_paths_are_relative_to_the_file_and_the_shells_key_folder_to_the_shell(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("secret")
    (tmp_path / "driver").touch(0o755)
    monkeypatch.setenv("NORI_BUS_KEYS", "keys")
    monkeypatch.setenv("PATH", "/nowhere")
    here = Path.cwd()
    processes = read(launch_file(tmp_path, "a: {run: bridge http, flags: {token-file: token}}\nb: {command: ./driver}"))
    assert processes["a"].folder == tmp_path and Path.cwd() == here
    assert processes["a"].env["NORI_BUS_KEYS"] == str(here / "keys")
    assert processes["b"].env["PATH"] == f"{Path(sys.executable).parent}:/nowhere"


def test_a_restarted_robot_is_held_unless_the_file_says_that_it_may_move(tmp_path):
    def flags(more, is_restart):
        path = launch_file(tmp_path, f"p: {{run: robot, flags: {{driver: sim, start: true}}, {more}}}")
        return {"--start", "--held"} & set(argv_of(read(path)["p"], is_restart=is_restart))

    assert flags("", False) == flags("moves-after-restart: true", True) == {"--start"}
    assert flags("", True) == flags("robot: false", True) == {"--held"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "{run: node, flags: {kind: fake, set: {compute_mss: 1}}}",
            "set.compute_mss: there is no setting compute_mss; did you mean compute_ms?",
        ),
        ("{run: node, flags: {kind: fake, set: {chunk_hz: fast}}}", "set.chunk_hz: chunk_hz=fast is not valid"),
        ("{run: node, flags: {kind: 'no_such_module:A'}}", "cannot import no_such_module:A"),
        ("{run: robot, flags: {driver: sim, set: {sed: 1}}}", "set.sed: there is no setting sed; did you mean seed?"),
        ("{run: robot}", "name the robot"),
    ],
)
def test_a_check_goes_on_to_what_adapters_and_drivers_take(tmp_path, text, message):
    (problem,) = problems(launch_file(tmp_path, f"p: {text}"), imports_plugins=True)
    assert message in problem


def test_check_prints_the_commands_in_order_and_starts_none(tmp_path):
    path = launch_file(tmp_path, "b: {command: touch 'b c', after: a}\na: {run: node, flags: {kind: fake}}")
    done = nori_bus("launch", path, "--check")
    assert (done.returncode, done.stdout) == (0, "a  nori-bus node --kind=fake\nb  touch 'b c'\n")
    assert not (tmp_path / "b c").exists()


def test_a_wrong_file_starts_nothing(tmp_path):
    path = launch_file(tmp_path, "a: {command: touch started}\nb: {command: echo, aftr: a}")
    done = nori_bus("launch", path)
    assert done.returncode == 1 and done.stderr.startswith(f"{path}:4:22: processes.b.aftr: unknown key; did you mean")
    assert not (tmp_path / "started").exists()
