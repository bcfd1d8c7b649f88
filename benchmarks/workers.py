"""What a worker process and an instant shadow add to `act`, with an instant model and two 640x480 cameras.

Three nodes take turns, one call at a time: a lone policy, the same in a worker process, and that with a shadow. After
each call comes a short pause, as between a robot's calls, so that no node's leftover work falls on another.
"""

import json
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.support import CAMERAS, READER, interleave, keyed_node, photos
from nori_bus import Client, Image

_STATE = np.zeros(6, np.float32)
_LONE, _WORKER, _SHADOWED = "lone policy", "worker process", "worker and shadow"


def _client(stack: ExitStack, policies: dict[str, Any] | None) -> Client:
    file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "policies.yaml")
    file.write_text(json.dumps({"version": 1, "policies": policies}))
    node = stack.enter_context(keyed_node(*(("--policies", str(file)) if policies else ("--kind", READER))))
    bus = stack.enter_context(Client(node.address, node.keys))
    bus.wait_ready()
    while any(policy.status == "loading" for policy in bus.stats().policies):
        time.sleep(0.1)
    return bus


def _publish(frames: list[Image], bus: Client) -> None:
    for camera, frame in zip(CAMERAS, frames, strict=True):
        bus.publish_image(camera, frame)
    bus.publish_state(_STATE)


def _turn(way: str, frames: list[Image], bus: Client, pause_s: float, number: int) -> float:
    if way == "topics":
        _publish(frames, bus)
    time.sleep(pause_s)
    started_s = time.perf_counter()
    if way == "publish then act":
        _publish(frames, bus)
    bus.act(**({"images": frames, "state": _STATE} if way == "inline" else {}))  # type: ignore[arg-type]
    took_s = time.perf_counter() - started_s
    time.sleep(pause_s)
    return took_s


@click.command()
@click.option("--rounds", default=200, help="Calls to each node, for each row.")
@click.option("--pause-ms", default=8.0, help="Before and after each call.")
def main(rounds: int, pause_ms: float) -> None:
    live = {"live": {"kind": READER}}
    lineups = {_LONE: None, _WORKER: live, _SHADOWED: {**live, "shadow": {"kind": READER, "shadow_of": "live"}}}
    with ExitStack() as stack:
        clients = {name: _client(stack, policies) for name, policies in lineups.items()}
        print(f"{'p50 / p99':24}" + "".join(f"{name:>22}" for name in clients) + "   worker adds   shadow adds")
        for encoding in ("jpeg", "raw"):
            frames = [Image.of(photo, encoding) for photo in photos(2)]
            for way in ("topics", "publish then act", "inline"):
                turns = {name: partial(_turn, way, frames, bus, pause_ms / 1e3) for name, bus in clients.items()}
                spreads = interleave(turns, rounds)
                lone_ms, worker_ms, shadowed_ms = (spread.p50_ms for spread in spreads.values())
                added = f"{worker_ms - lone_ms:11.2f} ms{shadowed_ms / worker_ms - 1:14.1%}"
                print(f"{f'{way}, {encoding}':24}" + "".join(f"{each!s:>22}" for each in spreads.values()) + added)
        shadow = clients[_SHADOWED].stats().policies[-1].shadow
        assert shadow and not any(shadow.max_difference.values())
        print(f"The shadow answered {shadow.compared} calls and skipped {shadow.skipped}.")


if __name__ == "__main__":
    main()
