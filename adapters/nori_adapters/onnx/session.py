"""An ONNX Runtime session on the device that was asked for, or a word on why not."""

import logging
from pathlib import Path
from typing import Any

from nori_bus import BusError, printable
from nori_bus.sdk import listing, needs_extra

with needs_extra("onnx"):
    import onnxruntime

log = logging.getLogger(__name__)

# Tried unasked, best first. TensorRT and CoreML compile for minutes or lower the precision: they are opt-in.
_AUTOMATIC_PROVIDERS = ("cuda", "rocm", "cpu")


def open_session(graph: Path, providers: tuple[str, ...], threads: int) -> tuple[Any, dict[str, str]]:
    """The session, and what it runs on, for `meta.runtime`."""
    available = {_short_name(name): name for name in onnxruntime.get_available_providers()}
    wanted = [_short_name(name) for name in providers]
    if absent := [name for name in wanted if name not in available]:
        raise BusError(
            "bad_setting", f"this ONNX Runtime has no provider {listing(absent)}; it has {listing(available)}"
        )
    if not 0 <= threads <= 1024:
        raise BusError("bad_setting", f"threads is {threads}; give 1 to 1024, or 0 for one per core")
    chosen = [name for name in wanted or _AUTOMATIC_PROVIDERS if name in available]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # By default its threads spin between calls, and take cores from the robot's drivers.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(str(graph), options, [available[name] for name in chosen])
    except Exception as error:  # its exceptions share no base class
        raise BusError("load_failed", printable(f"ONNX Runtime cannot load {graph}: {error}")) from None
    session.disable_fallback()  # or one failed call moves it to the CPU for good

    started = [_short_name(name) for name in session.get_providers()]
    runtime = {"device": started[0], "onnxruntime": onnxruntime.__version__}
    if chosen[0] not in started:
        problem = (
            f"provider {chosen[0]} did not start, most often because its libraries or driver do not load "
            "(ONNX Runtime's log says which): install the versions that this ONNX Runtime needs, "
            "or choose the CPU with --set providers=cpu"
        )
        if wanted:
            raise BusError("load_failed", problem)
        log.warning("running on the %s: %s", started[0].upper(), problem)
        runtime["fallback"] = f"{chosen[0]} did not start"
    return session, runtime


def _short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")
