"""Real models, from frames in to chunk out: a node with CurveZMQ beside the real `lerobot-policy-server`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

from benchmarks.checkpoints import STATE_MEAN, STATE_STD, save_default_size
from benchmarks.lerobot_peer import lerobot_peer
from benchmarks.support import KeyedNode, Spread, interleave, keyed_node, photos, timed
from nori_bus import Client
from nori_bus.wire.arrays import Floats
from nori_bus.wire.images import Pixels

Act = Callable[[int], Floats]  # from a round's number

_INSTRUCTION = "pick up the red cup"
_PATIENCE_S = 600.0
_PEERS = ("lerobot-policy-server, raw", "lerobot-policy-server, JPEG")
# Without instructions for it, a CPU takes eight times as long in bfloat16.
_REDUCED = ["dtype=int8", *(["dtype=bfloat16"] if torch.ops.mkldnn._is_mkldnn_bf16_supported() else [])]


class Scenes:
    """Two frames and a state for each round, none used twice."""

    def __init__(self, rounds: int) -> None:
        self._frames = photos(2 * rounds)

    def frames(self, number: int) -> list[Pixels]:
        return self._frames[2 * number : 2 * number + 2]

    def state(self, number: int) -> Floats:
        return (STATE_MEAN + STATE_STD * np.random.default_rng(number).uniform(-1, 1, 6)).astype(np.float32)

    def ask(self, bus: Client, number: int) -> Floats:
        images, state = self.frames(number), self.state(number)
        return bus.act(
            _INSTRUCTION, images=images, state=state, encoding="raw", seed=number, timeout_s=_PATIENCE_S
        ).actions


def _node(checkpoint: Path, settings: str) -> AbstractContextManager[KeyedNode]:
    flags = [f"--set={setting}" for setting in ["device=cpu", "chunk_hz=30", *settings.split()]]
    return keyed_node("--kind=lerobot", f"--model={checkpoint}", *flags)


@contextmanager
def _robot(node: KeyedNode, name: str = "arm") -> Iterator[Client]:
    with Client(node.address, node.keys, name) as bus:
        bus.wait_ready(_PATIENCE_S)
        for line in node.node.log:
            if "falling back" in line or "one at a time" in line:
                print(line)
        yield bus


def _race(
    policy_type: str, settings: list[str], rounds: int, peer_module: str | None = None
) -> dict[str, list[Floats]]:
    """Print each contender's time, and how far its chunks are from those of the node with the first settings."""
    scenes = Scenes(rounds + 1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        checkpoint = save_default_size(policy_type, Path(folder))
        nodes = {setting: stack.enter_context(_node(checkpoint, setting)) for setting in settings}
        peer = stack.enter_context(lerobot_peer(checkpoint, module=peer_module))
        contenders: dict[str, Act] = {
            _PEERS[0]: lambda number: peer(scenes.frames(number), scenes.state(number), "raw", _INSTRUCTION),
            _PEERS[1]: lambda number: peer(scenes.frames(number), scenes.state(number), "jpeg", _INSTRUCTION),
        }
        for setting, node in nodes.items():
            bus = stack.enter_context(_robot(node))
            contenders[_name(setting)] = partial(scenes.ask, bus)
        chunks: dict[str, list[Floats]] = {name: [] for name in contenders}

        def take_turn(name: str, number: int) -> float:
            return timed(lambda: chunks[name].append(contenders[name](number)))

        _report(
            interleave({name: partial(take_turn, name) for name in contenders}, rounds, warm_up=1),
            chunks,
            _name(settings[0]),
        )
    return chunks


def _name(settings: str) -> str:
    return f"node, {settings or 'no settings'}"


def _report(times: Mapping[str, Spread], chunks: Mapping[str, list[Floats]], reference: str) -> None:
    best = Spread(*np.min([times[name] for name in _PEERS], axis=0))
    print(f"{'':<28}{'p50 / p99':>20}  {'of the peer':>13}  error in degrees, RMS / largest")
    for name, spread in times.items():
        errors = np.abs(np.subtract(chunks[name], chunks[reference]))
        error = "" if name in (*_PEERS, reference) else f"{np.sqrt(np.mean(errors**2)):.2g} / {errors.max():.2g}"
        print(f"{name:<28}{spread}  {spread.p50_ms / best.p50_ms:5.2f}x {spread.p99_ms / best.p99_ms:5.2f}x  {error}")


@click.group(help=__doc__, invoke_without_command=True)
@click.pass_context
def main(context: click.Context) -> None:
    if context.invoked_subcommand is None:
        context.invoke(act)


@main.command()
@click.option("--rounds", default=20)
def act(rounds: int) -> None:
    """Default-size ACT. This runs if no command is given."""
    chunks = _race("act", ["", "fast=true", *_REDUCED], rounds)
    difference = np.abs(np.subtract(chunks[_PEERS[0]], chunks[_name("")])).max()
    print(f"With raw frames and no settings, node and peer differ by at most {difference:.2g}")


@main.command()
@click.option("--rounds", default=3)
def smolvla(rounds: int) -> None:
    """Default-size SmolVLA, with LeRobot's server in float32 too."""
    _race("smolvla", ["dtype=float32", *_REDUCED], rounds, "benchmarks.lerobot_float32")


@main.command()
@click.option("--rounds", default=2)
def sharing(rounds: int) -> None:
    """One robot, then four, on one default-size SmolVLA. LeRobot's server admits only one."""
    scenes = Scenes(5 * rounds)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        checkpoint = save_default_size("smolvla", Path(folder))

        def drive(bus: Client, at: int) -> list[float]:
            return [timed(partial(scenes.ask, bus, at * rounds + number)) for number in range(rounds)]

        for settings in ("dtype=float32", "dtype=float32 max_batch=4", "dtype=int8"):
            with _node(checkpoint, settings) as node, ExitStack() as stack:
                robots = [stack.enter_context(_robot(node, f"arm{at}")) for at in range(4)]
                alone, shared = drive(robots[0], 4), np.ravel(list(pool.map(drive, robots, range(4))))
            print(f"{settings:<26} p50 / p99: one robot {Spread.of(alone)}, four {Spread.of(shared.tolist())}")


@main.command("closed-loop")
@click.argument("checkpoint")
@click.option("--episodes", default=50)
def closed_loop(checkpoint: str, episodes: int) -> None:
    """Successes of the ACT from scripts/train_demo_act.py, at each precision."""
    for setting in ("dtype=float32", "dtype=int8", "dtype=bfloat16"):
        demo = [
            "demo",
            "--json",
            f"--episodes={episodes}",
            "--kind=lerobot",
            f"--model={checkpoint}",
            f"--set={setting}",
        ]
        report = json.loads(
            subprocess.check_output([sys.executable, "-m", "nori_bus", *demo], stderr=subprocess.DEVNULL)
        )
        print(f"{setting:<16}{report['successes']} of {episodes}, {report['compute_ms']['median']:.1f} ms in the model")


if __name__ == "__main__":
    main()
