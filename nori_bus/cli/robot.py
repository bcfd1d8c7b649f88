"""`nori-bus robot`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nori_bus.errors import printable
from nori_bus.process.flags import PATH, SECONDS, Number, json_option, pairs, policy_option, security_options, stacked
from nori_bus.wire.addresses import ADDRESS_VARIABLE, DEFAULT_ADDRESS

_MAP: dict[str, Any] = {"multiple": True, "callback": pairs, "metavar": "[ARM:]POLICY_NAME=ROBOT_NAME"}


def _choice(*words: str) -> "click.Choice[str]":
    return click.Choice(words, case_sensitive=False)


def _takeover_key(context: click.Context, parameter: click.Parameter, given: str) -> str:
    key = {"space": " ", "tab": "\t"}.get(given.lower(), given.lower())
    if len(key) != 1 or key in "snqfp\n\r\x1b":
        raise click.BadParameter("give space, tab, or one character but s, n, q, f and p, which have other uses")
    return key


def _two_policies(context: click.Context, parameter: click.Parameter, given: str | None) -> list[str]:
    names = [] if given is None else [name.strip() for name in given.split(",")]
    if names and not (len(names) == len(set(names)) == 2 and all(names)):
        raise click.BadParameter("name two different policies, as in --compare old,new")
    return names


def _split_flags(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The driver's and the teleoperator's. A value that follows its flag goes with it."""
    drivers, teleoperators, is_teleop = list[str](), list[str](), False
    for flag in flags:
        is_teleop = flag.startswith("--teleop.") if flag.startswith("--") else is_teleop
        (teleoperators if is_teleop else drivers).append(flag)
    return drivers, teleoperators


_MODES = _choice("overlap", "stop-then-move")

_robot_options = stacked(
    click.option(
        "--driver",
        metavar="DRIVER",
        help="sim, mujoco, lerobot, ros2, gym, or module:Class. --robot.type implies lerobot.",
    ),
    click.option("--set", "settings", multiple=True, callback=pairs, metavar="KEY=VALUE", help="A driver's setting."),
    click.option(
        "--driver-timeout-s",
        type=SECONDS,
        help="A driver call that takes longer is a fault.  [default: 1, or 5 for a simulator]",
    ),
    click.option(
        "--profile",
        metavar="NAME_OR_FILE",
        help="The robot's limits: so101, so101-bimanual, or a JSON file.  [default: the driver's]",
    ),
    click.option(
        "--calibration",
        type=PATH,
        metavar="FILE",
        help="Gains and offsets from the robot's joint values to the policy's.",
    ),
    policy_option,
    click.option(
        "--compare",
        callback=_two_policies,
        metavar="A,B",
        help="Compare two policies blind: they take turns in random order, and the screen does not say which plays.",
    ),
    click.option(
        "--task",
        default="",
        metavar="TEXT",
        help="The instruction. Without it, the last `nori-bus task` applies.",
    ),
    click.option(
        "--arm",
        "arms",
        multiple=True,
        metavar="NAME[=TASK]",
        help="Run a one-arm policy on the joints NAME_*. Repeat it for each arm.",
    ),
    click.option("--joint", "joints", **_MAP, help="Match a joint whose names differ."),
    click.option("--camera", "cameras", **_MAP, help="Match a camera whose names differ."),
)
_takeover_options = stacked(
    click.option(
        "--teleop",
        metavar="TELEOPERATOR",
        help="The device for taking over: jog (the arrow keys), or module:Class. For LeRobot's, give --teleop.type.",
    ),
    click.option(
        "--teleop-set",
        "teleop_settings",
        multiple=True,
        callback=pairs,
        metavar="KEY=VALUE",
        help="A teleoperator's setting.",
    ),
    click.option(
        "--takeover-key",
        default="space",
        callback=_takeover_key,
        metavar="KEY",
        help="The key that pauses, takes over and hands back. For a pedal, give the key that it types.",
    ),
)
_camera_options = stacked(
    click.option(
        "--encoding",
        type=_choice("jpeg", "raw"),
        default="jpeg",
        help="How frames are sent; raw is lossless. A camera's own JPEG is passed on as it is.",
    ),
    click.option("--quality", type=click.IntRange(1, 100), default=90, help="JPEG quality. Lower is smaller."),
    click.option(
        "--max-side-px",
        type=click.IntRange(1),
        help="Scale larger frames down, for a slow link. This changes what the model sees.",
    ),
    click.option(
        "--frozen-camera",
        type=_choice("warn", "fault"),
        default="warn",
        help="What to do when a real camera's frame stays the same for --max-age-s.",
    ),
)
_playback_options = stacked(
    click.option(
        "--mode",
        type=_MODES,
        default="overlap",
        help="Ask for the next chunk while playing (overlap), or only after the last has ended.",
    ),
    click.option("--speed", type=Number(0.01, 1), default=1.0, help="0.25 plays at a quarter of the speed."),
    click.option("--rate-hz", type=Number(1, 1000), help="The rate of the control loop.  [default: the driver's]"),
    click.option("--realtime", is_flag=True, help="Give the control loop real-time priority, for even ticks on Linux."),
    click.option(
        "--blend-s",
        type=Number(0, 10),
        default=0.2,
        help="Fade from one chunk to the next over this time; 0 for no fade.",
    ),
    click.option(
        "--replan-s",
        type=SECONDS,
        help="Ask for the next chunk after playing this long. Lower reacts sooner.  [default: half a chunk]",
    ),
    click.option(
        "--max-age-s",
        type=SECONDS,
        default=3.0,
        help="An action expires this long after its observation. It is also each call's time-out.",
    ),
    click.option(
        "--resume-within-s",
        type=SECONDS,
        default=5.0,
        help="If the node is out of reach for longer, the robot stops until a resume.",
    ),
)
_run_options = stacked(
    click.option("--start", is_flag=True, help="Move real hardware without waiting for Enter."),
    click.option("--held", is_flag=True, help="Start stopped, until `nori-bus resume`."),
    click.option(
        "--dry-run",
        is_flag=True,
        help="Move nothing: print the pose, the first target and the guard's verdict. Exits 1 on a rejection.",
    ),
    click.option("--episodes", type=click.IntRange(1), metavar="N", help="Exit after N episodes.  [default: no end]"),
    click.option("--episode-s", type=SECONDS, help="The time limit of an episode, not counting stops and pauses."),
    click.option(
        "--record",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="RUN.mcap",
        help="Record the whole run in this new file, outages included.",
    ),
    click.option(
        "--flight-recorder",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Save the last minute here on a fault, a stop, a signal or the key f.",
    ),
)
_bus_options = stacked(
    click.option(
        "--node",
        "addresses",
        multiple=True,
        default=[DEFAULT_ADDRESS],
        envvar=ADDRESS_VARIABLE,
        show_envvar=True,
        metavar="ADDRESS",
        help="Where the node is. Repeat it to fail over.",
    ),
    security_options,
    click.option("--robot", metavar="ROBOT", help="The robot's name on the bus.  [default: its key's]"),
    click.option("--wait-s", type=SECONDS, default=600.0, help="How long to wait at the start for a node to be ready."),
)


@click.command(context_settings={"ignore_unknown_options": True})
@_robot_options
@_takeover_options
@_camera_options
@_playback_options
@_run_options
@_bus_options
@json_option
@click.argument("flags", metavar="[--robot.KEY=VALUE | --teleop.KEY=VALUE]...", nargs=-1, type=click.UNPROCESSED)
def robot(driver: str | None, mode: str, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Drive a robot with a node's policy, checking every action against the robot's limits.

    Escape, or any key with no other use, stops it, even with the node down. That is no substitute for a hardware stop.
    """
    from nori_bus.robot import app
    from nori_bus.robot.config.settings import Settings
    from nori_bus.robot.sources.player import Playback

    given["flags"], given["teleop_flags"] = _split_flags(given["flags"])
    given["teleop"] = given["teleop"] or ("lerobot" if given["teleop_flags"] else None)
    if given["teleop_settings"] and not given["teleop"]:
        raise click.UsageError("--teleop-set needs a --teleop")
    if given["policy"] and given["compare"]:
        raise click.UsageError("give --policy or --compare, not both")
    has_lerobot_flags = any(flag.startswith("--robot.") for flag in given["flags"])
    if not (driver := driver or ("lerobot" if has_lerobot_flags else None)):
        raise click.UsageError("name the robot: --driver sim, or LeRobot's own flags, such as --robot.type=...")
    timing = {name: given.pop(name) for name in ("speed", "blend_s", "replan_s", "max_age_s", "resume_within_s")}
    playback = Playback(stop_then_move=mode == "stop-then-move", **timing)
    settings = Settings(driver=driver, driver_settings=given.pop("settings"), **given)
    if dry_run:
        return _show_dry_run(app.dry_run(settings, playback), as_json)
    summary, has_failed = app.run(settings, playback)
    _show_summary(summary, as_json)
    if has_failed:
        sys.exit(1)


def _show_dry_run(results: list[dict[str, Any]], as_json: bool) -> None:
    from nori_bus.tools import text

    if as_json:
        click.echo(text.as_json({"sessions": results}))
    for result in () if as_json else results:
        if "policy" in result:
            click.echo(f"Policy {printable(result['policy'])}")
        width = max(len(printable(joint)) for joint in (*result["pose"], result["arm"], "joint"))
        click.echo(f"{result['arm'] or 'joint':{width}}  {'pose':>10}  {'first target':>12}")
        for joint, target in result["first_target"].items():
            click.echo(f"{printable(joint):{width}}  {result['pose'][joint]:10.3f}  {target:12.3f}")
        for warning in result["warnings"]:
            click.echo(f"Warning: {printable(warning)}")
        click.echo(f"The guard's verdict: {result['verdict']}. Nothing was sent to the robot.")
    if not all(result["accepted"] for result in results):
        sys.exit(1)


def _show_summary(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return click.echo(json.dumps(summary))
    for name, value in summary.items():
        if value is not None:
            text = f"median {value['median']:g}, p99 {value['p99']:g}" if isinstance(value, dict) else value
            click.echo(f"{name:20}{text}")
