"""`nori-bus act`."""

import time
from contextlib import ExitStack
from pathlib import Path

import click

from nori_bus.process.flags import SECONDS, camera_option, client_options, json_option, policy_option

_JSON_FIELDS = ("actions", "seed", "timing", "sources", "warnings", "info", "meta", "policy", "version")


@click.command()
@click.argument("instruction", default="")
@click.option("--robot", metavar="ROBOT", help="The robot whose topics to use.  [default: the only one that publishes]")
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="[CAMERA=]FILE",
    help="Use this image file, of up to 64 MiB, instead of a live camera. Repeatable.",
)
@click.option(
    "--depth",
    "depth_files",
    multiple=True,
    metavar="CAMERA=FILE",
    help="Use this 16-bit PNG, in millimetres, instead of the live depth.",
)
@click.option("--state", metavar="VALUES", help="Use this instead of the live state: 1,2,3 or elbow=1,wrist=2.")
@click.option("--blank", is_flag=True, help="Use grey frames and a mid-range state for the inputs that are not given.")
@camera_option
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    metavar="N",
    help="Seed the model's noise, to get the same chunk again.",
)
@click.option("--num-steps", type=click.IntRange(1, 10_000), metavar="N", help="The number of denoising steps.")
@click.option("--full", is_flag=True, help="Print every row.")
@client_options
@policy_option
@click.option("--timeout-s", type=SECONDS, default=60.0, help="How long the model may take.")
@json_option
def act(
    instruction: str,
    robot: str | None,
    images: tuple[str, ...],
    depth_files: tuple[str, ...],
    state: str | None,
    blank: bool,
    cameras: dict[str, str],
    seed: int | None,
    num_steps: int | None,
    full: bool,
    node: str,
    keys: Path | None,
    insecure: bool,
    policy: str | None,
    timeout_s: float,
    as_json: bool,
) -> None:
    """Ask for one chunk, and print it. Nothing moves."""
    from nori_bus import Client
    from nori_bus.client.waiting import wait_aloud
    from nori_bus.policy.blank import blank_depths
    from nori_bus.tools import fit, text, trial

    frames = trial.read_images(images) if images else None
    depths = trial.read_depths(depth_files) or None
    values = None if state is None else trial.parse_state(state)
    with ExitStack() as stack:
        bus = stack.enter_context(Client(node, keys, robot, insecure=insecure, policy=policy))
        bus.describe()  # fails soon if there is no node; a model that loads is waited for
        meta = wait_aloud(bus, timeout_s)
        if blank:
            frames = trial.blank_images(meta) if frames is None else frames
            depths = depths or blank_depths(meta)
            values = trial.blank_state(meta) if values is None else values
        stats = bus.stats()
        needs_topics = (
            (frames is None and meta.cameras) or (values is None and meta.state_dim) or (depths is None and meta.depths)
        )
        if robot is None and needs_topics and "act" in meta.abilities:
            bus = stack.enter_context(Client(node, keys, trial.only_robot(stats), insecure=insecure, policy=policy))
            bus.ping()  # connects, which is no part of the round trip
        topic = next((fit.state_topic(meta, one) for one in stats.robots if one.robot == bus.robot), None)
        started_s = time.monotonic()
        chunk = bus.act(
            instruction,
            images=frames,
            state=values,
            depths=depths,
            seed=seed,
            num_steps=num_steps,
            session=trial.new_session(),
            cameras=cameras,
            state_topic=topic.topic.partition("/")[2] if topic else "state",
            timeout_s=timeout_s,
        )
        round_trip_s = time.monotonic() - started_s
    if as_json:
        fields = {name: text.plain(getattr(chunk, name)) for name in _JSON_FIELDS}
        click.echo(text.as_json({"robot": bus.robot, "round_trip_ms": round_trip_s * 1e3, **fields}))
    else:
        click.echo("\n".join(trial.chunk_lines(chunk, round_trip_s, in_full=full)))
