"""`nori-bus serve`: a node in a child process and the HTTP bridge in this one, which live and end together."""

import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from nori_bridges.http.access import Access
from nori_bridges.http.app import open_bridge
from nori_bridges.http.settings import HttpSettings
from nori_bridges.serving.server import WebServer
from nori_bus.errors import BusError, printable
from nori_bus.keys.folder import KeyFolder
from nori_bus.launch.node import NodeProcess
from nori_bus.plugins import ADAPTERS
from nori_bus.process.readiness import announce
from nori_bus.wire.addresses import Address

log = logging.getLogger(__name__)

_MOUNTED_MODEL = "/repository"
_KINDS_WITH_A_HUB_DEFAULT = ("molmoact2", "pi05", "groot")
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LOOK_EVERY_S = 0.1


@contextmanager
def open_container(kind: str, adapter_settings: Mapping[str, object], settings: HttpSettings) -> Iterator[WebServer]:
    """`settings.node` is where the node is to listen."""
    kind = kind.strip() if ":" in kind else kind.strip().lower()
    ADAPTERS.check(kind)
    Access(settings)  # a missing token is refused before a model starts to load
    if "model" not in adapter_settings and (model := model_from_variable(kind)):
        adapter_settings = {**adapter_settings, "model": model}
    with ExitStack() as stack:
        keys = settings.keys
        if keys is None:
            keys = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nori-bus-serve-")), "keys")
            KeyFolder.create(keys)
        flags = [f"--set={name}={value}" for name, value in adapter_settings.items()]
        node = stack.enter_context(NodeProcess([f"--kind={kind}", f"--keys={keys}", f"--bind={settings.node}", *flags]))
        host, port = Address.parse(node.address)
        address = str(Address(_LOOPBACK_OF.get(host, host), port))
        server = stack.enter_context(open_bridge(replace(settings, node=address, keys=keys), kind))
        threading.Thread(target=_follow, args=[node, server], name="nori-bus-serve", daemon=True).start()
        yield server
        if status := node.process.poll():
            raise BusError("unreachable", f"the node exited with status {status}")


def model_from_variable(kind: str) -> str | None:
    """MODEL_PATH, where it applies. None leaves the choice to the adapter."""
    given = os.environ.get("MODEL_PATH", "").strip()
    path = Path(given or _MOUNTED_MODEL).expanduser()
    if kind == "fake":
        return None
    if path.is_dir() and any(path.iterdir()):
        return str(path)
    if given and kind in _KINDS_WITH_A_HUB_DEFAULT:
        log.warning("MODEL_PATH (%s) is not a folder with files, so the kind's Hub id is used", printable(given))
        return None
    return given or None


def _follow(node: NodeProcess, server: WebServer) -> None:
    """Pass the node's log on. When the node dies we end too, so that whatever started us can start both again."""
    is_alive, stage = True, "listening"
    while is_alive:
        is_alive = node.process.poll() is None
        time.sleep(_LOOK_EVERY_S)
        while node.log:
            print("node:", node.log.popleft(), file=sys.stderr, flush=True)
        if (reached := node.stage) != stage:
            announce(stage := reached)
    server.stop()
