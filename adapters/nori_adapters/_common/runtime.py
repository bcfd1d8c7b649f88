"""Where and how torch runs a model."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version

import torch

from nori_adapters._common.checkpoint import Checkpoint
from nori_bus import BusError, printable
from nori_bus.sdk import listing

log = logging.getLogger(__name__)

generator_lock = threading.RLock()


def choose_device(name: str) -> torch.device:
    """Unlike LeRobot, never fall back to the CPU from a device that the operator named."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    present = [kind for kind, count in counts.items() if count]
    try:
        device = torch.device(present[0] if name == "auto" else name.lower())
    except RuntimeError:
        raise BusError("bad_setting", f"device={printable(name)} is not auto, cpu, mps or cuda[:N]") from None
    usable = (device.index or 0) < counts[device.type] if device.type in counts else device.type == _accelerator()
    if not usable:
        raise BusError("bad_setting", f"device={printable(name)} is not available; torch sees {listing(present)}")
    if device.type == "cuda":  # for the rest of the loading, in which libraries take "cuda" for the current device
        torch.cuda.set_device(device.index or 0)
    return device


def _accelerator() -> str | None:
    return getattr(torch.accelerator.current_accelerator(), "type", None)


def on_device(device: torch.device) -> AbstractContextManager[object]:
    """Each thread has its own current GPU, on which streams, graphs and Triton's kernels go."""
    return torch.cuda.device(device.index or 0) if device.type == "cuda" else nullcontext()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Models draw their noise from torch's global generator, so two in one process take turns."""
    with generator_lock:
        if _accelerator() in (None, "cuda"):  # `torch.manual_seed` formats a traceback for each idle backend
            torch.default_generator.manual_seed(seed)
            if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                torch.cuda.manual_seed_all(seed)
        else:
            torch.manual_seed(seed)
        yield


def draw_noise(shape: tuple[int, ...], seeds: Sequence[int], device: torch.device) -> torch.Tensor:
    """For each seed, what the model would have drawn in a call of its own."""
    generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
    return torch.stack([torch.randn(shape, generator=generator, device=device) for generator in generators])


def describe_runtime(
    model: torch.nn.Module, autocast: torch.dtype | None = None, library: str = "lerobot"
) -> dict[str, str]:
    stored = "+".join(sorted({str(parameter.dtype) for parameter in model.parameters()}))
    return {
        "device": str(next(model.parameters()).device),
        "dtype": (f"{autocast} (autocast)" if autocast else stored).replace("torch.", ""),
        **{name: version(name) for name in ("torch", library)},
    }


def warn_of_slow_bfloat16(runtime: dict[str, str]) -> None:
    on_cpu_in_bfloat16 = runtime["device"] == "cpu" and "bfloat16" in runtime["dtype"]
    is_supported = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", None)  # absent without oneDNN
    if on_cpu_in_bfloat16 and is_supported and not is_supported():
        log.warning("this CPU has no instructions for bfloat16: --set dtype=float32 is several times faster")


def check_nothing_left_random(model: torch.nn.Module, checkpoint: Checkpoint) -> None:
    """transformers fills in what a checkpoint lacks with random numbers, and only logs it."""
    saved = {name for file in checkpoint.weights() for name in file.entries}
    parameters = dict(model.named_parameters(remove_duplicate=False))
    loaded = {id(parameter) for name, parameter in parameters.items() if name in saved}  # tied ones share an id
    if missing := [name for name, parameter in parameters.items() if id(parameter) not in loaded]:
        raise mismatched_weights(checkpoint, f"{len(missing)} are missing: {listing(missing)}")


def mismatched_weights(checkpoint: Checkpoint, detail: object) -> BusError:
    text = printable(" ".join(str(detail).split()), 600)
    return checkpoint.refusal(f"has weights that do not match its config: {text}")


@contextmanager
def refusing_mismatches(checkpoint: Checkpoint) -> Iterator[None]:
    """torch, transformers and PEFT report weights that do not fit with errors of no special type."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if any(sign in str(error) for sign in ("state_dict", "mismatch", "adapter keys")):
            raise mismatched_weights(checkpoint, error) from error
        raise
