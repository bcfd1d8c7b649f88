"""Joining a Ray cluster, or starting one that lives as long as this process. Ray reads its switches on import."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from nori_bus import BusError, printable
from nori_bus.sdk import is_loopback, needs_extra

# Ray then binds to loopback alone, and does not look for its own address by a route to a public one.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_QUIET = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}  # Serve sets off Ray's own warnings
_START_ATTEMPTS = 3
_STOP_TIMEOUT_S = 10.0


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    if "ray" in sys.modules:
        raise BusError("bad_setting", "Ray is already imported, too soon for its settings: use a process of its own")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"  # it would turn SIGTERM into an abort
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # it would upload the working folder
    if address is None:
        # Whoever reaches one of Ray's ports can run code, so the machine's other users need shutting out too.
        os.environ.update(_LOOPBACK_ONLY, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    elif is_loopback(_host(address)):
        os.environ.update(_LOOPBACK_ONLY)
    with needs_extra("ray"):
        import ray
        import ray.serve

    with ExitStack() as stack:
        address = address or stack.enter_context(local_ray())
        try:
            ray.init(address, logging_level="ERROR")
        except Exception as error:
            raise BusError(
                "load_failed",
                f"cannot join the Ray cluster at {printable(address)}, of which this machine must be a part: "
                f"{printable(str(error), 500)}",
            ) from None
        yield  # no `ray.shutdown()`: it can crash a thread that is in mid-call, and the process is about to end


@contextmanager
def local_ray() -> Iterator[str]:
    """Its address. Ray gives its own start a fixed 30 s, which a machine that is busy booting can miss."""
    for _ in range(_START_ATTEMPTS):
        with _head() as address:
            if address:
                yield address
                return
    raise BusError("load_failed", "a local Ray did not start; its reasons are in the node's log")


@contextmanager
def _head() -> Iterator[str]:
    head = subprocess.Popen(
        [sys.executable, "-m", "nori_adapters.ray.head"],
        stdin=subprocess.PIPE,  # closes when we die, however that happens
        stdout=subprocess.PIPE,
        text=True,
        env={**_QUIET, **os.environ, **_LOOPBACK_ONLY, "RAY_USAGE_STATS_ENABLED": "0"},
        start_new_session=True,  # Ctrl-C is for the node, which then closes things in order
    )
    assert head.stdin and head.stdout
    try:
        yield head.stdout.readline().strip()
    finally:
        head.stdin.close()
        head.stdout.close()
        try:
            head.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            head.kill()


def _host(address: str) -> str:
    try:
        url = urlsplit(f"//{address}")
        if address == "auto" or (url.hostname and url.port and not url.path):
            return url.hostname or ""
    except ValueError:
        pass
    raise BusError(
        "bad_setting",
        f"--ray is the cluster's HOST:PORT, or auto, not {printable(address)}; a ray:// client cannot stream",
    )
