"""`nori-bus replay`."""

import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from nori_bus.cli.recordings import check_output, warn_of, write_output
from nori_bus.policy.settings import adapter_settings
from nori_bus.process.flags import (
    NOT_NEGATIVE,
    PATH,
    POSITIVE,
    client_options,
    json_option,
    model_options,
    pairs,
    policy_option,
    stacked,
)
from nori_bus.process.signals import handling, interrupt
from nori_bus.recording.clock import ClockTime
from nori_bus.recording.flags import span_options, topic_option

_OF_PLAYING = {"speed", "loop", "remap"}
_OF_BOTH = {"location", "from_s", "to_s", "patterns", "node", "keys", "insecure"}


def _limits(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, float] | None:
    named = pairs(ctx, param, tuple(text if "=" in text else f"*={text}" for text in values))
    return {joint: NOT_NEGATIVE(limit, param, ctx) for joint, limit in named.items()} or None


def _limit_option(flag: str, help: str) -> Any:
    return click.option(flag, multiple=True, callback=_limits, metavar="[JOINT=]LIMIT", help=help)


_playing_options = stacked(
    click.option("--speed", type=POSITIVE, default=1.0, help="The playing speed: 2 is twice as fast."),
    click.option("--loop", is_flag=True, help="Start again at the end, until Ctrl-C."),
    click.option(
        "--remap", multiple=True, callback=pairs, metavar="OLD=NEW", help="Play a robot or a topic under another name."
    ),
)
_checking_options = stacked(
    click.option(
        "--check",
        is_flag=True,
        help="Ask the policy each recorded act again, and compare the actions. The flags below imply it.",
    ),
    click.option("--kind", metavar="KIND", help="Load this kind of policy in this process, instead of asking a node."),
    policy_option,
    model_options,
    click.option(
        "--camera",
        "cameras",
        multiple=True,
        callback=pairs,
        metavar="POLICY_NAME=RECORDED_NAME",
        help="Feed one of the policy's cameras from a recorded camera of another name.",
    ),
    click.option(
        "--tolerance",
        type=NOT_NEGATIVE,
        help="Fail unless the actions match within this.  [default: 0.0001, if no other limit is given]",
    ),
    _limit_option("--max-error", "Fail if any action differs from the recorded one by more."),
    _limit_option("--max-mean-error", "Fail if a joint's mean difference is larger."),
    _limit_option("--max-seam", "Fail if the target jumps by more where one chunk takes over from the last."),
    click.option(
        "--profile", metavar="NAME_OR_FILE", help="Fail if a robot with this profile would clamp or reject a chunk."
    ),
    click.option(
        "--calibration", type=PATH, metavar="FILE", help="The robot's calibration, to apply before --profile."
    ),
    click.option("--max-violations", type=click.IntRange(0), default=0, help="How many chunks may break --profile."),
    click.option(
        "--episode",
        "episodes",
        multiple=True,
        type=click.IntRange(min=0),
        help="Check only this episode of a dataset, or of an imported bag (from 1). Repeatable.",
    ),
    click.option(
        "--act-hz",
        type=POSITIVE,
        help="How many acts to ask for each second of a dataset or an imported bag.  [default: 1]",
    ),
    json_option,
    click.option("--html", type=PATH, metavar="FILE", help="Write a report with frames and plots."),
)


@click.command()
@click.argument("location", metavar="IN.mcap|DATASET")
@span_options
@topic_option("*")
@client_options
@_playing_options
@_checking_options
@click.pass_context
def replay(ctx: click.Context, /, **flags: Any) -> None:
    """Test a policy against a recording with --check, or play the recording onto a bus.

    DATASET is a LeRobot dataset's folder, or lerobot:HUB_ID. A check exits non-zero if the policy fails it.
    """
    given = {name for name in flags if ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE}
    path = Path(flags["location"])
    is_dataset = path.is_dir() or (":" in flags["location"] and not path.exists())
    is_check = is_dataset or given - _OF_PLAYING - _OF_BOTH
    if is_check and given & _OF_PLAYING:
        raise click.UsageError("--speed, --loop and --remap are for playing; a check runs as fast as the model goes")
    if flags["kind"] and "node" in given:
        raise click.UsageError("give --kind or --node, not both")
    if flags["kind"] and flags["policy"]:
        raise click.UsageError("--policy names one of a node's policies, so it does not go with --kind")
    if not flags["kind"] and given & {"model", "settings"}:
        raise click.UsageError("--model and --set need --kind")
    if is_dataset and _has_clock_time(flags):
        raise click.UsageError("a dataset has no clock times: give --from and --to in seconds")
    (_check if is_check else _play)(flags)


def _has_clock_time(flags: dict[str, Any]) -> bool:
    return any(isinstance(flags[name], ClockTime) for name in ("from_s", "to_s"))


def _play(flags: dict[str, Any]) -> None:
    from nori_bus import Client
    from nori_bus.process.terminal import Progress
    from nori_bus.recording.reader import Recording
    from nori_bus.replay.paced import play

    with handling(interrupt, "SIGINT", "SIGTERM"), Progress("playing") as progress:
        recording = Recording(Path(flags["location"]), progress)
        try:
            published = play(
                recording,
                lambda robot: Client(flags["node"], flags["keys"], robot, insecure=flags["insecure"]),
                span=recording.span(flags["from_s"], flags["to_s"]),
                **{name: flags[name] for name in ("patterns", *_OF_PLAYING)},
            )
        except KeyboardInterrupt:
            published = None
        finally:
            warn_of(recording.faults, recording.name)
    click.echo("Stopped" if published is None else f"Played {published} messages")


def _check(flags: dict[str, Any]) -> None:
    from dataclasses import fields

    import msgspec

    from nori_bus import Client
    from nori_bus.process.terminal import Progress
    from nori_bus.recording.reader import Recording, Span
    from nori_bus.replay.check import check
    from nori_bus.replay.gates import Gates
    from nori_bus.replay.page import Page
    from nori_bus.replay.policies import LocalPolicy, NodePolicy, Policy
    from nori_bus.replay.sources import Selection, open_source

    gates = Gates(**{field.name: flags[field.name] for field in fields(Gates)})
    moments = flags["from_s"], flags["to_s"]
    span = Recording(Path(flags["location"])).span(*moments) if _has_clock_time(flags) else Span(*moments)
    selection = Selection(span=span, patterns=flags["patterns"], episodes=flags["episodes"], act_hz=flags["act_hz"])
    if html := flags["html"]:
        check_output("--html", html, ".html", ".htm")
    page = Page()
    with ExitStack() as stack, redirect_stdout(sys.stderr):  # what a model prints must not spoil the JSON
        source = open_source(flags["location"], selection, stack.enter_context(Progress("checking")))
        policy: Policy
        if flags["kind"]:
            policy = LocalPolicy(flags["kind"], adapter_settings(flags["model"], flags["settings"]))
            stack.callback(policy.close)
        else:
            bus = Client(flags["node"], flags["keys"], insecure=flags["insecure"], policy=flags["policy"])
            policy = NodePolicy(stack.enter_context(bus))
        report = check(source, policy, gates, flags["cameras"], page.add if html else None)
    click.echo(msgspec.json.encode(report) if flags["as_json"] else "\n".join(report.lines()))
    if html:
        write_output(html, page.render(report).encode())
    sys.exit(0 if report.passed else 1)
