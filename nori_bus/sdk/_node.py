"""A node for a command that brings its own."""

import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from nori_bus.errors import BusError
from nori_bus.keys.folder import KeyFolder
from nori_bus.launch.node import NodeProcess
from nori_bus.plugins import ADAPTERS
from nori_bus.policy.settings import adapter_settings
from nori_bus.process.readiness import announce
from nori_bus.wire.addresses import Address

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_LOOK_EVERY_S = 0.1


class ChildNode:
    """A node in a child process, for a `with` block. `address` and `keys` are for a Client; the model may be loading.

    With no `keys`, it gets throw-away ones. If the node has failed by the end of the block, a BusError says so.
    """

    def __init__(
        self,
        kind: str,
        model: str | None = None,
        settings: dict[str, str] | None = None,
        *,
        keys: Path | None = None,
        bind: str = "tcp://127.0.0.1:0",
    ) -> None:
        ADAPTERS.check(kind)
        flags = [f"--set={name}={value}" for name, value in adapter_settings(model, settings or {}).items()]
        with ExitStack() as stack:
            if keys is None:
                keys = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nori-bus-serve-")), "keys")
                KeyFolder.create(keys)
            self._node = stack.enter_context(
                NodeProcess([f"--kind={kind}", f"--keys={keys}", f"--bind={bind}", *flags])
            )
            self._stack = stack.pop_all()
        host, port = Address.parse(self._node.address)
        self.address = str(Address(_LOOPBACK_OF.get(host, host), port))
        self.keys = keys

    def follow(self, on_exit: Callable[[], None]) -> None:
        """From now on, pass the node's log and its readiness on as our own. `on_exit` runs on another thread."""
        threading.Thread(target=self._follow, args=[on_exit], name="nori-bus-child-node", daemon=True).start()

    def _follow(self, on_exit: Callable[[], None]) -> None:
        node, is_alive, stage = self._node, True, "listening"
        while is_alive:
            is_alive = node.process.poll() is None
            time.sleep(_LOOK_EVERY_S)
            while node.log:
                print("node:", node.log.popleft(), file=sys.stderr, flush=True)
            if (reached := node.stage) != stage:
                announce(stage := reached)
        on_exit()

    def __enter__(self) -> "ChildNode":
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        with self._stack:
            if not raised and (status := self._node.process.poll()):
                raise BusError("unreachable", f"the node exited with status {status}")
