"""`nori-bus inspect`."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nori_bus.errors import printable
from nori_bus.files.text import read_json
from nori_bus.policy.settings import adapter_settings
from nori_bus.process.flags import json_option, pairs

if TYPE_CHECKING:
    from nori_bus.wire.meta import Meta

_KIND_OF_MODEL_TYPE = {"gr00tn1d7": "groot", "molmoact2": "molmoact2"}
_KIND_OF_SUFFIX = {".onnx": "onnx", ".pb": "savedmodel"}


@click.command()
@click.argument("model", required=False)
@click.option("--kind", metavar="KIND", help="The adapter to use.  [default: found from the files, or lerobot]")
@click.option(
    "--set",
    "settings",
    multiple=True,
    callback=pairs,
    metavar="KEY=VALUE",
    help="A setting of the adapter, as for `node`.",
)
@json_option
def inspect(model: str | None, kind: str | None, settings: dict[str, str], as_json: bool) -> None:
    """Print what a model takes and gives, without loading its weights.

    MODEL is a path or a Hugging Face Hub id; a --kind that takes none needs none. Faults in the weights, and missing
    packages, show only when a node loads it.
    """
    import msgspec

    from nori_bus.policy.loading import build_adapter

    if not kind:
        if model is None:
            raise click.UsageError("give a MODEL, or a --kind that takes none")
        kind = _plain_kind(model)
    meta = build_adapter(kind, adapter_settings(model, settings), load=False).meta
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(meta), indent=2))
        return
    for label, text in _lines(meta):
        click.echo(f"{printable(label):<16} {printable(text)}")


def _plain_kind(model: str) -> str:
    with contextlib.suppress(Exception):  # whatever is wrong with the model, its adapter will say so better
        path = Path(model).expanduser()
        for file in path.iterdir() if path.is_dir() else [path]:
            if file.suffix.lower() in _KIND_OF_SUFFIX:
                return _KIND_OF_SUFFIX[file.suffix.lower()]
        config = read_json(_config_path(path, model), 2**26, dict)
        return _KIND_OF_MODEL_TYPE[config["model_type"].lower()]
    return "lerobot"


def _config_path(path: Path, model: str) -> Path:
    name, _, revision = model.partition("@")
    parts = name.split("/")
    if path.exists() or len(parts) < 2 or (len(parts) > 2 and Path(parts[0] or "/").is_dir()):
        return path / "config.json"
    from huggingface_hub import hf_hub_download

    file = "/".join(filter(None, [*parts[2:], "config.json"]))
    return Path(hf_hub_download("/".join(parts[:2]), file, revision=revision or None))


def _lines(meta: "Meta") -> Iterator[tuple[str, str]]:
    yield "kind", meta.kind
    yield "source", meta.source
    yield "checkpoint", meta.checkpoint
    yield "abilities", ", ".join(meta.abilities)
    duration = f" ({meta.horizon / meta.chunk_hz:.3g} s)" if meta.chunk_hz else ""
    yield "chunk", f"{meta.horizon} rows of {meta.dof} values{duration}"
    yield "chunk_hz", f"{meta.chunk_hz:g}" if meta.chunk_hz else "unknown: give --set chunk_hz="
    yield "joints", ", ".join(meta.joints) or "unknown: give --set joints=a,b,..."
    yield "units", meta.units or "unknown"
    for name, declared in (("action_kinds", meta.action_kinds), ("rotations", meta.rotations)):
        if declared:
            yield name, ",".join(f"{names}:{meaning}".removeprefix("*:") for names, meaning in declared.items())
    yield "images", _span(meta.min_images, meta.max_images)
    for camera in meta.cameras:
        size = meta.image_sizes.get(camera)
        yield "", f"{camera} ({size[1]}x{size[0]})" if size else camera
    for camera in meta.depths:
        size = meta.depth_sizes.get(camera)
        yield "depth", f"{camera} ({size[1]}x{size[0]})" if size else camera
    yield "state", f"{_span(meta.min_state_dim, meta.state_dim)} values"
    yield from (("", line) for line in _state_lines(meta))
    rate = f" at {meta.history_hz:g} Hz" if meta.history_hz else ""
    yield "history", f"{meta.history} observations{rate}" if meta.history > 1 else "none"
    yield "guidance (RTC)", "yes" if meta.supports_rtc else "no"
    for name, value in meta.extra.items():
        yield name, value if isinstance(value, str) else json.dumps(value)


def _state_lines(meta: "Meta") -> Iterator[str]:
    for at in range(max(len(meta.state_names), len(meta.state_min))):
        name = meta.state_names[at] if at < len(meta.state_names) else f"value {at}"
        trained = at < len(meta.state_min)
        yield f"{name}: trained on {meta.state_min[at]:.4g} to {meta.state_max[at]:.4g}" if trained else name


def _span(fewest: int | None, most: int | None) -> str:
    return str(most) if fewest == most else f"{fewest} to {most}"
