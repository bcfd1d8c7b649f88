"""A bridge with a node of its own: `nori-bus bridge acme KIND`. A REQ socket sends a state in JSON, and gets rows."""

import json
import select
import threading
from contextlib import closing

import click

from nori_bus import BusError, Client
from nori_bus.sdk import SECONDS, Address, ChildNode, ZmqListener, model_options, until_interrupted, wait_aloud


@click.command()
@click.argument("kind")
@model_options
@click.option("--port", default=7000)
@click.option("--timeout-s", type=SECONDS, default=60.0)
def bridge(kind: str, model: str | None, settings: dict[str, str], port: int, timeout_s: float) -> None:
    """Serve Acme's controllers."""
    with (
        until_interrupted(),
        ChildNode(kind, model, settings) as node,
        Client(node.address, node.keys) as bus,
        closing(ZmqListener(Address("127.0.0.1", port))) as listener,
    ):
        node.follow(on_exit=(has_exited := threading.Event()).set)
        wait_aloud(bus, timeout_s)
        click.echo(f"listening on {listener.url}")
        while not has_exited.is_set():
            select.select([listener], [], [], 0.1)
            listener.sweep()
            while frames := listener.receive(max_frames=3):
                *envelope, body = (frame.bytes for frame in frames)
                listener.send([*envelope, json.dumps(_answer(bus, body, timeout_s)).encode()])


def _answer(bus: Client, body: bytes, timeout_s: float) -> dict[str, object]:
    try:
        return {"actions": bus.act(state=json.loads(body), timeout_s=timeout_s).actions.tolist()}
    except (BusError, ValueError, RecursionError) as error:
        return {"error": str(error)}
