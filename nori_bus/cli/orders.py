"""`nori-bus stop`, `resume` and `task`."""

import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nori_bus.errors import BusError, printable
from nori_bus.process.flags import SECONDS, json_option, robots_argument, security_options, stacked
from nori_bus.wire.addresses import ADDRESS_VARIABLE, DEFAULT_ADDRESS

if TYPE_CHECKING:
    from nori_bus import Client, Receipt

_NOT_DONE = {
    "stop": "it has the stop, but nothing confirms that its motors are held",
    "resume": "it is under another stop, given later or on another node",
    "task": "another program under its name has not heard it",
}


class _EveryValue(click.Option):
    """One value by default or from its variable, as `--node` has everywhere, and all of them if it is repeated."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        parser.add_option(obj=self, opts=self.opts, dest=self.name, action="append")

    def type_cast_value(self, ctx: click.Context, value: Any) -> list[str]:
        return [value] if isinstance(value, str) else list(dict.fromkeys(value))


_order_options = stacked(
    click.option(
        "--node",
        "nodes",
        cls=_EveryValue,
        default=DEFAULT_ADDRESS,
        envvar=ADDRESS_VARIABLE,
        show_envvar=True,
        metavar="ADDRESS",
        help="Where the node is. Repeat it to give the order to several.",
    ),
    security_options,
    click.option("--timeout-s", type=SECONDS, default=2.0, help="How long the robots have to acknowledge."),
    json_option,
)


@click.command()
@robots_argument
@click.option("--reason", default="", help="Why, for the robot's log and for any client that is refused.")
@_order_options
def stop(robots: tuple[str, ...], reason: str, timeout_s: float, **flags: Any) -> None:
    """Stop the named robots, or all, until `resume`.

    They hold still with torque on. The command exits 1 unless every robot acknowledges that. This is no substitute for
    a hardware stop.
    """
    _give("stop", lambda bus: bus.stop(*robots, reason=reason, timeout_s=timeout_s), **flags)


@click.command()
@robots_argument
@_order_options
def resume(robots: tuple[str, ...], timeout_s: float, **flags: Any) -> None:
    """Let the named robots, or all, move again."""
    _give("resume", lambda bus: bus.resume(*robots, timeout_s=timeout_s), **flags)


@click.command()
@click.argument("text")
@robots_argument
@_order_options
def task(text: str, robots: tuple[str, ...], timeout_s: float, **flags: Any) -> None:
    """Give running robots a new instruction.

    With a robot's own key, you can leave the robot's name out.
    """

    def set_task(bus: "Client") -> "Receipt":
        if not robots and bus.describe().role != "robot":
            raise click.UsageError("name the robots, after the text")
        return bus.set_task(text, *robots, timeout_s=timeout_s)

    _give("task", set_task, **flags)


def _give(
    order: str,
    send: Callable[["Client"], "Receipt"],
    nodes: list[str],
    keys: Path | None,
    insecure: bool,
    as_json: bool,
) -> None:
    """To all the nodes at once, so that one that is away delays no other's."""
    from nori_bus import Client

    def attempt(node: str) -> "Receipt | BusError":
        try:
            with Client(node, keys, insecure=insecure) as bus:
                return send(bus)
        except BusError as error:
            return error

    with ThreadPoolExecutor(len(nodes)) as pool:
        outcomes = list(pool.map(attempt, nodes))
    errors = [outcome for outcome in outcomes if isinstance(outcome, BusError)]
    receipt = _joined([outcome for outcome in outcomes if not isinstance(outcome, BusError)])
    if len(errors) < len(nodes):
        click.echo(_as_json(receipt) if as_json else "\n".join(_lines(receipt, order)))
    if errors:
        failures = "; ".join(error.message for error in errors)
        raise BusError(errors[0].code, f"the {order} may not have been given: {failures}")  # type: ignore[arg-type]
    if receipt.silent:
        sys.exit(1)


def _joined(receipts: list["Receipt"]) -> "Receipt":
    """One name may be two robots on two nodes, so it must acknowledge on each node that has heard from it."""
    from nori_bus import Receipt

    failed = {robot for receipt in receipts for robot in receipt.silent if robot not in receipt.absent}
    acknowledged = {robot for receipt in receipts for robot in receipt.acknowledged} - failed
    return Receipt(
        acknowledged=sorted(acknowledged),
        silent=sorted({robot for receipt in receipts for robot in receipt.silent} - acknowledged),
        unconfirmed=sorted({robot for receipt in receipts for robot in receipt.unconfirmed}),
    )


def _as_json(receipt: "Receipt") -> str:
    unconfirmed = {"unconfirmed": receipt.unconfirmed} if receipt.unconfirmed else {}
    return json.dumps({"acknowledged": receipt.acknowledged, "silent": receipt.silent, **unconfirmed})


def _lines(receipt: "Receipt", order: str) -> Iterator[str]:
    for robot in receipt.acknowledged:
        yield f"{printable(robot)} acknowledged the {order}"
    for robot in receipt.silent:
        why = (
            _NOT_DONE[order] if robot in receipt.unconfirmed else "the node will pass it on when the robot is in touch"
        )
        yield f"{printable(robot)} DID NOT acknowledge the {order}; {why}"
    if not receipt.acknowledged and not receipt.silent:
        yield f"No robot is connected; the node has noted the {order}"
