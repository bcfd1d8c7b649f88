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
        "--driver", metavar="DRIVER", help="sim, lerobot, gym, or module:Class. --robot.type implies lerobot."
    ),
    click.option("--set", "settings", multiple=True, callback=pairs, metavar="KEY=VALUE", help="A driver's setting."),
    click.option("--driver-timeout-s", type=SECONDS, help="A longer call is a fault.  [default: 1; a simulator's 5]"),
    click.option("--profile", metavar="NAME_OR_FILE", help="The limits: so101, so101-bimanual, or a file."),
    click.option("--calibration", type=PATH, metavar="FILE", help="Gains and offsets."),
    policy_option,
    click.option(
        "--compare",
        callback=_two_policies,
        metavar="A,B",
        help="Blind trials: the two policies take turns in random order, and nothing here says which is playing.",
    ),
    click.option("--task", default="", metavar="TEXT", help="The instruction."),
    click.option("--arm", "arms", multiple=True, metavar="NAME[=TASK]", help="A session on the joints NAME_*."),
    click.option("--joint", "joints", **_MAP, help="Bind a policy's joint to the robot's."),
    click.option("--camera", "cameras", **_MAP, help="Feed a policy's camera from the robot's."),
)
_takeover_options = stacked(
    click.option(
        "--teleop",
        metavar="TELEOPERATOR",
        help="What a person takes over with: jog (the arrow keys), or module:Class. --teleop.type names LeRobot's.",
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
        help="The key, or what a pedal types, that pauses, takes over and hands back.",
    ),
)
_camera_options = stacked(
    click.option("--encoding", type=_choice("jpeg", "raw"), default="jpeg", help="For frames that come as arrays."),
    click.option("--quality", type=click.IntRange(1, 100), default=90, help="Of JPEG. Lower is smaller."),
    click.option("--max-side-px", type=click.IntRange(1), help="Scale larger frames down, for a slow link."),
    click.option(
        "--frozen-camera",
        type=_choice("warn", "fault"),
        default="warn",
        help="What to do when a real camera's frame stays the same for --max-age-s.",
    ),
)
_playback_options = stacked(
    click.option("--mode", type=_MODES, default="overlap", help="Whether to ask for a chunk while playing one."),
    click.option("--speed", type=Number(0.01, 1), default=1.0, help="0.25 plays at a quarter of the speed."),
    click.option("--rate-hz", type=Number(1, 1000), help="Ticks a second.  [default: the driver's]"),
    click.option("--blend-s", type=Number(0, 10), default=0.2, help="The fade across a seam; 0 for none."),
    click.option("--replan-s", type=SECONDS, help="Ask again after playing this much.  [default: half a chunk]"),
    click.option("--max-age-s", type=SECONDS, default=3.0, help="An action expires this long after its observation."),
    click.option("--resume-within-s", type=SECONDS, default=5.0, help="A longer outage needs `nori-bus resume`."),
)
_run_options = stacked(
    click.option("--start", is_flag=True, help="Move real hardware without waiting for Enter."),
    click.option("--held", is_flag=True, help="Move on `nori-bus resume`, as real hardware does with no terminal."),
    click.option("--dry-run", is_flag=True, help="Print the pose, the first target and the verdict. Nothing moves."),
    click.option("--episodes", type=click.IntRange(1), metavar="N", help="Exit after these.  [default: no end]"),
    click.option("--episode-s", type=SECONDS, help="The time limit of an episode."),
    click.option(
        "--record",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="RUN.mcap",
        help="Record the whole run in this new file, with or without a node.",
    ),
    click.option(
        "--flight-recorder",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Save the last moments here on a fault, a stop or the key f.",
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
    click.option("--wait-s", type=SECONDS, default=600.0, help="How long a node may take to be ready."),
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
    """Drive a robot with a node's policy, through the player and the guard.

    Any key stops it, with or without a node. That is no substitute for a hardware stop.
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
