"""`nori-bus bridge cameras`."""

import contextlib
import logging
import re
from pathlib import Path

import click

from nori_bus import client_options
from nori_bus.sdk import Address, pairs, until_interrupted

log = logging.getLogger(__name__)

_NODE_PATIENCE_S = 3600.0


@click.command()
@click.option(
    "--nori", multiple=True, metavar="HOST[:PORT]", help="Read one of a Nori robot's camera sockets (port 5555)."
)
@click.option("--lerobot", multiple=True, metavar="HOST[:PORT]", help="Read LeRobot's ZMQ camera server (port 5555).")
@click.option("--lekiwi", multiple=True, metavar="HOST[:PORT]", help="Read a LeKiwi host's observations (port 5556).")
@click.option("--robot", metavar="ROBOT", help="The robot to publish them for.  [default: the key's name]")
@click.option("--camera", "names", multiple=True, callback=pairs, metavar="BUS_NAME=FEED_NAME", help="Rename a camera.")
@click.option(
    "--true-colours", is_flag=True, help="Do not swap red and blue back, as LeRobot and LeKiwi feeds usually need."
)
@click.option(
    "--foreign-clock",
    is_flag=True,
    help="Do not trust a loopback feed's clock, because it is tunnelled from another machine.",
)
@client_options
def cameras(
    nori: tuple[str, ...],
    lerobot: tuple[str, ...],
    lekiwi: tuple[str, ...],
    robot: str | None,
    names: dict[str, str],
    true_colours: bool,
    foreign_clock: bool,
    node: str,
    keys: Path | None,
    insecure: bool,
) -> None:
    """Publish a robot's existing camera feeds as topics.

    Repeat a flag for several feeds.
    """
    import zmq

    from nori_bridges.cameras import formats
    from nori_bridges.cameras.feed import Feed
    from nori_bridges.cameras.relay import Relay
    from nori_bus import Client
    from nori_bus.sdk import check_name

    given = {formats.NORI: nori, formats.LEROBOT: lerobot, formats.LEKIWI: lekiwi}
    sources = [(kind, _address(text, kind.default_port)) for kind, texts in given.items() for text in texts]
    if not sources:
        raise click.UsageError("name at least one feed: --nori, --lerobot or --lekiwi")
    renamed = {theirs: check_name(ours, "camera") for ours, theirs in names.items()}
    if len(renamed) != len(names):
        raise click.UsageError("--camera gives one of the feeds' cameras two names")

    with contextlib.ExitStack() as stack, until_interrupted():
        bus = stack.enter_context(Client(node, keys, robot, insecure=insecure))
        log.info("waiting for the node at %s", bus.address)
        bus.wait_ready(_NODE_PATIENCE_S)
        context = zmq.Context()
        stack.callback(context.destroy, linger=0)
        feeds = [Feed(context, kind, address, foreign_clock=foreign_clock) for kind, address in dict.fromkeys(sources)]
        relay = Relay(bus, feeds, renamed, true_colours=true_colours)
        while True:
            relay.turn()


def _address(text: str, default_port: int) -> Address:
    address = Address.parse(text)
    return address if re.search(r":\d+/?\s*$", text) else address._replace(port=default_port)
