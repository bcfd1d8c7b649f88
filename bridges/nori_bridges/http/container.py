"""`nori-bus serve`: a node in a child process and the HTTP bridge in this one, which live and end together."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nori_bridges.http.access import Access
from nori_bridges.http.app import open_bridge
from nori_bridges.http.settings import HttpSettings
from nori_bridges.serving.server import WebServer
from nori_bus import printable
from nori_bus.sdk import ChildNode

log = logging.getLogger(__name__)

_MOUNTED_MODEL = "/repository"
_KINDS_WITH_A_HUB_DEFAULT = ("molmoact2", "pi05", "groot")


@contextmanager
def open_container(kind: str, model: str | None, given: dict[str, str], settings: HttpSettings) -> Iterator[WebServer]:
    """`given` is the adapter's settings, and `settings.node` is where the node is to listen."""
    kind = kind.strip() if ":" in kind else kind.strip().lower()
    Access(settings)  # a missing token is refused before a model starts to load
    if model is None and "model" not in given:
        model = model_from_variable(kind)
    with (
        ChildNode(kind, model, given, keys=settings.keys, bind=settings.node) as node,
        open_bridge(replace(settings, node=node.address, keys=node.keys), kind) as server,
    ):
        node.follow(on_exit=server.stop)  # so that whatever started us can start both again
        yield server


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
