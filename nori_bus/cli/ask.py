"""`nori-bus ask`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nori_bus.errors import BusError, listing, printable
from nori_bus.process.flags import SECONDS, Number, client_options, json_option, policy_option

if TYPE_CHECKING:
    from nori_bus import Client

log = logging.getLogger(__name__)


@click.command()
@click.argument("question")
@click.option(
    "--robot", metavar="ROBOT", help="The robot whose cameras to show.  [default: the only one with live cameras]"
)
@click.option(
    "--camera",
    "cameras",
    multiple=True,
    metavar="NAME",
    help="A camera to show; repeat for several.  [default: all that are live]",
)
@click.option("--no-camera", is_flag=True, help="Ask with no image.")
@click.option("--max-tokens", type=click.IntRange(min=1), default=256, help="The most tokens in the answer.")
@click.option(
    "--temperature", type=Number(0, 100), default=0.0, help="How random the answer is; 0 picks the likeliest words."
)
@client_options
@policy_option
@click.option("--timeout-s", type=SECONDS, default=600.0, help="How long the model may take.")
@json_option
def ask(
    question: str,
    robot: str | None,
    cameras: tuple[str, ...],
    no_camera: bool,
    node: str,
    keys: Path | None,
    insecure: bool,
    policy: str | None,
    timeout_s: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Ask a vision-language model what a robot's cameras see now.

    The node must serve the kind vlm. With no fresh frame the question is refused, since the model would answer anyway.
    """
    from nori_bus import Client
    from nori_bus.client.waiting import wait_aloud

    if no_camera and cameras:
        raise click.UsageError("give --camera or --no-camera, not both")
    with Client(node, keys, insecure=insecure, policy=policy) as bus:
        bus.describe()  # fails soon if there is no node; a model that loads is waited for
        meta = wait_aloud(bus, timeout_s)
        if "chat" not in meta.abilities:
            raise BusError(
                "unsupported", f"kind {meta.kind} cannot chat; give --node the address of a vlm node, or its --policy"
            )
        if meta.max_images and not no_camera:
            robot, cameras = _choose_cameras(bus, robot, cameras)
    with Client(node, keys, robot, insecure=insecure, policy=policy) as bus:
        on_part = None if as_json else _show
        result = bus.call("chat", question, cameras=cameras, options=options, on_part=on_part, timeout_s=timeout_s)
    click.echo(json.dumps({**result.data, "robot": robot, "cameras": cameras}) if as_json else "")


def _show(piece: str) -> None:
    click.echo("\n".join(printable(line, len(line)) for line in piece.split("\n")), nl=False)


def _choose_cameras(bus: "Client", robot: str | None, named: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """With no frame the model would still answer, so that is refused."""
    if robot and named:
        return robot, named
    limit_s = bus.describe().max_age_s
    topics = [topic for one in bus.stats().robots if robot in (None, one.robot) for topic in one.topics if topic.image]
    live = sorted(topic.topic for topic in topics if topic.age_s is not None and topic.age_s <= limit_s)
    stale = [topic.topic for topic in topics if topic.topic not in live]
    robots = sorted({topic.partition("/")[0] for topic in live})
    if stale and not live:
        raise BusError("stale_input", f"{listing(stale)} has sent no frame in the last {limit_s:g} s")
    if not live:
        raise BusError(
            "missing_input",
            f"this node has no camera of {printable(robot or 'any robot')}: start it with --topics-from and the "
            "address of the robot's node, or give --no-camera",
        )
    if len(robots) > 1:
        raise BusError("bad_input", f"{listing(robots)} all have live cameras: choose one with --robot")
    if not named and (left_out := [topic for topic in stale if topic.startswith(f"{robots[0]}/")]):
        log.warning("left out, with no frame in the last %g s: %s", limit_s, listing(left_out))
    return robots[0], named or tuple(topic.rpartition("/")[2] for topic in live)
