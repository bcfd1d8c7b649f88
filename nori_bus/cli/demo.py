"""`nori-bus demo`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import click

from nori_bus.errors import BusError, printable
from nori_bus.policy.settings import adapter_settings
from nori_bus.process.flags import Number, json_option, model_options
from nori_bus.process.signals import handling, interrupt
from nori_bus.sim import POLICY

_FILMED_EPISODES = 6
_MILLISECONDS = Number(0, 10_000)


@click.command()
@click.option("--episodes", type=click.IntRange(1, 100_000), default=10, metavar="N", help="How many to run.")
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, metavar="N", help="The first episode's.")
@click.option(
    "--target", type=click.Choice(["still", "drifting"], case_sensitive=False), default="still", help="Its motion."
)
@click.option("--wrong-target", is_flag=True, help="The control: show the camera another episode's target.")
@click.option("--delay-ms", type=_MILLISECONDS, default=0, metavar="D", help="Hold back every reply this long.")
@click.option("--jitter-ms", type=_MILLISECONDS, default=0, metavar="J", help="Add up to this much, at random.")
@click.option("--kind", default="onnx", metavar="KIND", help="The adapter that serves --model.")
@model_options
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write demo.gif here.")
@json_option
def demo(
    episodes: int,
    seed: int,
    target: Literal["still", "drifting"],
    wrong_target: bool,
    delay_ms: float,
    jitter_ms: float,
    kind: str,
    model: str | None,
    settings: dict[str, str],
    out: Path | None,
    as_json: bool,
) -> None:
    """Drive a simulated arm with a learned policy, over the encrypted bus."""
    from nori_bus.robot.control.report import spread
    from nori_bus.sim.demo import DelayedNodes, play_episode, private_bus, ready_robot
    from nori_bus.sim.film import FilmedDriver, FilmedEpisode, write_gif

    gif = out and _writable(out / "demo.gif")
    shipped = {"model": POLICY} if kind == "onnx" else {}

    driver = FilmedDriver(seed, target, wrong_target)
    successes_s, filmed = [], []
    click.echo(f"Starting a node of kind {printable(kind)}, with temporary keys", err=True)
    with (
        handling(interrupt, "SIGTERM"),  # so that the keys are removed then too
        private_bus(kind, shipped | adapter_settings(model, settings)) as bus,
        closing(DelayedNodes(bus, delay_ms / 1e3, jitter_ms / 1e3, seed)) as nodes,
    ):
        robot = ready_robot(driver, nodes)
        for number in range(1, episodes + 1):
            if number <= _FILMED_EPISODES and isinstance(driver.episode, FilmedEpisode):
                filmed.append(driver.episode)
            if (time_s := play_episode(robot, driver)) is not None:
                successes_s.append(time_s)
            outcome = "missed" if time_s is None else f"reached the target in {time_s:.2f} s"
            click.echo(f"  episode {number}/{episodes}: {outcome}", err=True)

    if gif:
        write_gif(filmed, gif)
    report = {
        "episodes": episodes,
        "successes": len(successes_s),
        "time_to_target_s": spread(successes_s),
        "round_trip_ms": spread(nodes.round_trips_ms),
        "compute_ms": spread(nodes.computes_ms),
        **robot.loop.report.as_data(),
        "gif": gif and str(gif),
    }
    click.echo(json.dumps(report) if as_json else _summary(report))


def _writable(path: Path) -> Path:
    """Found out now, not after the episodes."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        existed = path.exists()
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise BusError("bad_setting", f"cannot write {path}: {error.strerror}") from None
    return path


def _summary(report: dict[str, Any]) -> str:
    lines = [
        f"Successes:      {report['successes']} of {report['episodes']}",
        f"Starved ticks:  {report['starved_ticks']} of {report['ticks']}",
    ]
    for label, name in (
        ("Time to target:", "time_to_target_s"),
        ("Round trip:", "round_trip_ms"),
        ("In the model:", "compute_ms"),
    ):
        if spread := report[name]:
            unit = name.rpartition("_")[2]
            lines.append(f"{label:16}median {spread['median']:.2f} {unit}, p99 {spread['p99']:.2f} {unit}")
    if report["gif"]:
        lines.append(f"Film:           {printable(report['gif'])}")
    return "\n".join(lines)
