"""`nori-bus node`."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from nori_bus.errors import BusError
from nori_bus.policy.settings import adapter_settings
from nori_bus.process.flags import PATH, SECONDS, camera_option, model_options, security_options
from nori_bus.wire.addresses import DEFAULT_ADDRESS, Address, default_keys

log = logging.getLogger(__name__)

_LINK_ALLOWANCE_S = 0.55  # one way of a round trip of 1 s


@click.command()
@click.option("--kind", metavar="KIND", help="The adapter that runs the model: lerobot, onnx, ..., or module:Class.")
@model_options
@camera_option
@click.option(
    "--policies", type=PATH, metavar="FILE", help="Serve the named policies of this file, in place of --kind."
)
@click.option("--watch", is_flag=True, help="Reload a policy when its files change, once they are fully written.")
@click.option(
    "--bind",
    default=DEFAULT_ADDRESS,
    envvar="NORI_BUS_BIND",
    show_envvar=True,
    metavar="ADDRESS",
    help="Where to listen; tcp://0.0.0.0:7450 serves the LAN.",
)
@click.option(
    "--pub-port",
    type=click.IntRange(0, 65535),
    help="A second port, only for senders that use plain PUB sockets.  [default: the next port]",
)
@security_options
@click.option(
    "--max-age-s",
    type=SECONDS,
    default=0.5,
    help="Refuse a call whose frames or state are older than this. If you leave it at its default, "
    f"the network's delay is added to it, up to {_LINK_ALLOWANCE_S} s.",
)
@click.option(
    "--max-skew-s", type=SECONDS, default=0.25, help="Refuse a call whose inputs were captured further apart than this."
)
@click.option(
    "--hang-after-s",
    type=SECONDS,
    default=300.0,
    help="Exit if the model hangs for this long. With --policies, restart that policy instead.",
)
@click.option(
    "--topics-from",
    metavar="ADDRESS",
    help="Also read the cameras and state that another node receives, as for a planner. Stops are not passed on.",
)
@click.option("--topics-keys", type=PATH, metavar="DIR", help="The key folder for --topics-from.  [default: as --keys]")
@click.option(
    "--metrics-port", type=click.IntRange(0, 65535), help="Serve Prometheus metrics on this port. They need no key."
)
@click.option("--metrics-host", default="127.0.0.1", metavar="HOST", help="The address on which to serve metrics.")
@click.option("--replicas", type=click.IntRange(1, 1024), metavar="N", help="Run N copies of the model, on Ray Serve.")
@click.option("--ray", metavar="ADDRESS", help="The Ray cluster for --replicas.  [default: a new one, on loopback]")
@click.option("--exit-with-stdin", is_flag=True, hidden=True)
def node(
    kind: str | None,
    model: str | None,
    settings: dict[str, str],
    cameras: dict[str, str],
    policies: Path | None,
    watch: bool,
    bind: str,
    pub_port: int | None,
    keys: Path | None,
    insecure: bool,
    max_age_s: float,
    max_skew_s: float,
    hang_after_s: float,
    topics_from: str | None,
    topics_keys: Path | None,
    metrics_port: int | None,
    metrics_host: str,
    replicas: int | None,
    ray: str | None,
    exit_with_stdin: bool,
) -> None:
    """Serve one policy, or several, to any number of robots."""
    from nori_bus.client.client import Client
    from nori_bus.keys.folder import KeyFolder
    from nori_bus.node.main import serve_and_exit
    from nori_bus.node.policies.file import read_policies_file
    from nori_bus.node.policies.settings import PolicySettings
    from nori_bus.node.server import Node
    from nori_bus.node.topics.upstream import follow
    from nori_bus.plugins import ADAPTERS
    from nori_bus.wire.limits import MAX_TIMEOUT_S

    if policies is None and kind is None:
        raise click.UsageError("Missing option '--kind', or '--policies' for several.")
    if policies and (kind is not None or model is not None or settings or cameras or replicas):
        raise BusError("bad_setting", "--kind, --model, --set, --camera and --replicas do not go with --policies")
    if policies and sys.platform == "win32":
        raise BusError("unsupported", "--policies needs Linux or macOS")
    if watch and (replicas or not (policies or model or "model" in settings)):
        raise BusError("bad_setting", "--watch needs --policies or --model, and does not go with --replicas")
    if insecure and keys:
        raise BusError("bad_setting", "give --keys or --insecure, not both")
    if not insecure and not keys and not default_keys().exists():
        raise BusError("bad_keys", "a node needs keys: run `nori-bus keys init`, or give --keys DIR or --insecure")
    if ray is not None and not replicas:
        raise BusError("bad_setting", "--ray needs --replicas N")
    if topics_keys and not topics_from:
        raise BusError("bad_setting", "--topics-keys needs --topics-from ADDRESS")
    if kind is not None:
        ADAPTERS.check(kind)
    upstream = Client(topics_from, topics_keys or keys, insecure=insecure and not topics_keys) if topics_from else None
    model_settings = adapter_settings(model, settings)
    if replicas:
        model_settings = {"kind": kind, "settings": model_settings, "replicas": replicas, "address": ray}
        model_settings["hang_after_s"] = hang_after_s
    is_default_age = click.get_current_context().get_parameter_source("max_age_s") is ParameterSource.DEFAULT
    policy = PolicySettings(
        kind=kind or "",
        wrapper="ray" if replicas else None,
        adapter_settings=model_settings,
        cameras=cameras,
        max_age_s=max_age_s,
        link_allowance_s=_LINK_ALLOWANCE_S if is_default_age else 0.0,
        max_skew_s=max_skew_s,
        hang_after_s=hang_after_s + (MAX_TIMEOUT_S if replicas else 0.0),  # a replica that hangs is replaced alone
    )
    served = partial(read_policies_file, policies.absolute(), policy) if policies else policy
    key_folder = None if insecure else KeyFolder(keys or default_keys())
    server = Node(served, Address.parse(bind), key_folder, pub_port, watches=watch)
    if metrics_port is not None:
        from nori_bus.node.telemetry.metrics import serve_metrics

        log.info("metrics are on port %d", serve_metrics(metrics_host, metrics_port, server.statistics))
    if upstream:
        follow(upstream, server.take)
    if exit_with_stdin:
        threading.Thread(target=_call_at_end_of_input, args=[server.stop], daemon=True).start()
    serve_and_exit(server, insecure=insecure, hang_after_s=hang_after_s)


def _call_at_end_of_input(stop: Callable[[], None]) -> None:
    while os.read(0, 4096):
        pass
    stop()
