"""`nori-bus demo`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from nori_bus.errors import BusError, printable
from nori_bus.policy.settings import adapter_settings
from nori_bus.process.flags import Number, json_option, model_options
from nori_bus.process.signals import handling, interrupt
from nori_bus.sim import INSTRUCTION, POLICY, so101

if TYPE_CHECKING:
    from nori_bus.sim.so101.film import FilmedSo101

_MILLISECONDS = Number(0, 10_000)


@click.command()
@click.option(
    "--robot",
    "robot_name",
    type=click.Choice(["planar", "so101"], case_sensitive=False),
    default="planar",
    help="A planar arm that touches a target, or an SO-101 that puts a cube in a tray (needs the mujoco extra).",
)
@click.option("--episodes", type=click.IntRange(1, 100_000), default=10, metavar="N", help="Episodes to run.")
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, metavar="N", help="The first episode's seed.")
@click.option(
    "--target",
    type=click.Choice(["still", "drifting"], case_sensitive=False),
    default="still",
    help="Whether the target moves. The SO-101's cube drifts on a conveyor.",
)
@click.option(
    "--wrong-target",
    is_flag=True,
    help="Show the camera another episode's target. A policy that uses the camera then misses.",
)
@click.option("--delay-ms", type=_MILLISECONDS, default=0, metavar="D", help="Delay every answer by this much.")
@click.option("--jitter-ms", type=_MILLISECONDS, default=0, metavar="J", help="Add a random delay up to this.")
@click.option("--wall-clock", is_flag=True, help="Run the SO-101 in real time. By default it waits for the policy.")
@click.option("--viewer", is_flag=True, help="Show the SO-101 in MuJoCo's window.")
@click.option("--kind", default="onnx", metavar="KIND", help="The adapter that serves --model.")
@model_options
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write demo.gif here.")
@json_option
def demo(
    robot_name: Literal["planar", "so101"],
    episodes: int,
    seed: int,
    target: Literal["still", "drifting"],
    wrong_target: bool,
    delay_ms: float,
    jitter_ms: float,
    wall_clock: bool,
    viewer: bool,
    kind: str,
    model: str | None,
    settings: dict[str, str],
    out: Path | None,
    as_json: bool,
) -> None:
    """Watch a learned policy drive a simulated arm.

    The demo starts its own node, with temporary keys. It exits 0 if the episodes ran, whatever their outcome. With
    --json it prints the report of `nori-bus robot`, plus time_to_target_s, round_trip_ms, compute_ms and gif.
    """
    from nori_bus.robot.control.report import spread
    from nori_bus.sim.demo import play_episode, private_nodes, ready_robot
    from nori_bus.sim.film import FilmedDriver

    gif = out and _writable(out / "demo.gif")
    driver: FilmedDriver | FilmedSo101
    if robot_name == "so101":
        from nori_bus.sim.so101 import film

        driver = film.FilmedSo101(seed, target == "drifting", wrong_target, lockstep=not wall_clock, viewer=viewer)
        policy, instruction, deed = so101.POLICY, so101.INSTRUCTION, "placed the cube"
    elif viewer:
        raise BusError("bad_setting", "only --robot so101 has a viewer; for the planar arm, --out writes a film")
    else:
        driver = FilmedDriver(seed, target, wrong_target)
        policy, instruction, deed = POLICY, INSTRUCTION, "reached the target"
    node_settings = ({"model": policy} if kind == "onnx" else {}) | adapter_settings(model, settings)

    successes_s = []
    with handling(interrupt, "SIGINT", "SIGTERM"), ExitStack() as stack:  # so that the keys are removed then too
        stack.callback(driver.close, release_torque=True)
        driver.connect()
        click.echo(f"Starting a node of kind {printable(kind)}, with temporary keys", err=True)
        nodes = stack.enter_context(private_nodes(kind, node_settings, driver, delay_ms / 1e3, jitter_ms / 1e3, seed))
        robot = ready_robot(driver, nodes, instruction)
        for number in range(1, episodes + 1):
            if (time_s := play_episode(robot, driver)) is not None:
                successes_s.append(time_s)
            outcome = "missed" if time_s is None else f"{deed} in {time_s:.2f} s"
            click.echo(f"  episode {number}/{episodes}: {outcome}", err=True)

    if gif:
        click.echo("Drawing the film", err=True)
        driver.write_film(gif)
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
