"""An ONNX policy's files: the graph, its weights, and the manifest that says what the tensors mean."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from nori_adapters._common.checkpoint import once_each
from nori_adapters._common.hashing import hash_files
from nori_adapters.onnx.weights import external_files
from nori_bus import BusError, printable
from nori_bus.sdk import listing, read_json, suggestion

VERSION = 1
_MAX_MANIFEST_BYTES = 1_000_000

_Side = Annotated[int, msgspec.Meta(ge=1, le=8192)]
_Finite = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]  # the bounds also shut out NaN
_Spread = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
_Names = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class Camera(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    input: str
    layout: Literal["hwc", "chw"]
    range: tuple[_Finite, _Finite] | None = None  # what black and white become in a float input
    mean: tuple[_Finite, _Finite, _Finite] | None = None
    std: tuple[_Spread, _Spread, _Spread] | None = None
    resize: tuple[_Side, _Side] | None = None  # (height, width)


class DepthCamera(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    input: str
    layout: Literal["hw", "hwc", "chw"]
    unit: Literal["mm", "m"]
    resize: tuple[_Side, _Side] | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: int
    actions: str | tuple[str, ...] = ()
    cameras: dict[str, Camera] = {}
    depths: dict[str, DepthCamera] = {}
    state: str | tuple[str, ...] | dict[str, _Names] | None = None  # one input, several in order, or their values
    noise: str | None = None
    memory: dict[str, str] | None = None  # input -> output; default: by the usual names

    logits: str | None = None
    probability: str | None = None
    choices: tuple[Annotated[int, msgspec.Meta(ge=1)], ...] = ()
    continuous: Annotated[int, msgspec.Meta(ge=0)] = 0

    chunk_hz: float | None = None
    joints: tuple[str, ...] = ()
    state_names: tuple[str, ...] = ()
    units: str | None = None
    action_kinds: Any = None  # these two as the node's settings are written, or as maps: the node reads them
    rotations: Any = None
    state_min: tuple[float, ...] = ()
    state_max: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not self.action_outputs and not self.logits:
            raise ValueError("it must name the output that holds the actions, or the logits")
        if (self.choices or self.continuous) and not self.logits:
            raise ValueError("choices and continuous describe the logits, so it must name the logits output")
        if isinstance(self.state, dict) and self.state_names:
            raise ValueError("state names each input's values, so leave out state_names")
        fed_back = list((self.memory or {}).values())
        if len(set(fed_back)) < len(fed_back):
            raise ValueError("memory gives one output to two inputs")
        if self.logits and set(fed_back) & set(self.action_outputs):
            raise ValueError("the action may be drawn from the logits, so the graph's own cannot be its memory")

    @property
    def state_inputs(self) -> tuple[str, ...]:
        return (self.state,) if isinstance(self.state, str) else tuple(self.state or ())

    @property
    def all_state_names(self) -> tuple[str, ...]:
        if isinstance(self.state, dict):
            return tuple(dict.fromkeys(name for names in self.state.values() for name in names))
        return self.state_names

    @property
    def inputs(self) -> list[str]:
        """All that are named, but for the memory."""
        cameras: tuple[Camera | DepthCamera, ...] = (*self.cameras.values(), *self.depths.values())
        named = (*(camera.input for camera in cameras), *self.state_inputs, self.noise)
        return [name for name in named if name is not None]

    @property
    def action_outputs(self) -> tuple[str, ...]:
        return (self.actions,) if isinstance(self.actions, str) else self.actions

    @property
    def outputs(self) -> list[str]:
        named = (*self.action_outputs, self.logits, self.probability)
        return list(dict.fromkeys(name for name in named if name is not None))


def find_graph(model: Path) -> Path:
    if model.is_file():
        return model
    if not model.is_dir():
        raise BusError("load_failed", f"there is no file or folder {printable(str(model))}")
    graphs = sorted(path for path in model.glob("[!.]*") if path.suffix.lower() == ".onnx")  # not macOS's ._NAME
    if len(graphs) != 1:
        found = listing(path.name for path in graphs)
        raise BusError(
            "load_failed", f"{printable(str(model))} must hold one .onnx file (found: {found}); name the file"
        )
    return graphs[0]


def read_manifest(path: Path) -> Manifest:
    try:
        fields = read_json(path, _MAX_MANIFEST_BYTES, partial(once_each, fault="appears twice"))
        if not isinstance(fields, dict) or fields.get("version") != VERSION:
            raise ValueError(f'this release reads manifests with "version": {VERSION}')
        _refuse_unknown(fields, Manifest)
        for cameras, kind in ((fields.get("cameras"), Camera), (fields.get("depths"), DepthCamera)):
            for name, camera in cameras.items() if isinstance(cameras, dict) else ():
                _check_camera(name, camera, kind)
        _check_ranges(fields)
        return msgspec.convert(fields, Manifest)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        if isinstance(error, FileNotFoundError):
            reason = f"{reason}; write one that says what the graph's tensors mean, as in nori-bus's docs/onnx.md"
        raise BusError("load_failed", printable(f"cannot use the manifest {path}: {reason}")) from None


def fingerprint(graph: Path, manifest: Manifest) -> str:
    """Changes with the graph, its weights and what the manifest says, but not with their paths or layout."""
    maps = {name: getattr(manifest, name) for name in ("action_kinds", "rotations")}  # unlike cameras, in no order
    ordered = {name: dict(sorted(given.items())) for name, given in maps.items() if isinstance(given, dict)}
    manifest = msgspec.structs.replace(manifest, **ordered)
    return "sha256:" + hash_files([graph, *external_files(graph)], msgspec.json.encode(manifest))


def misfit(problem: str) -> BusError:
    return BusError("load_failed", f"the manifest does not fit the graph: {printable(problem)}")


def _check_camera(name: str, fields: object, kind: type[msgspec.Struct]) -> None:
    try:
        _refuse_unknown(fields, kind)
        msgspec.convert(fields, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"camera {name}: {error}") from None


def _check_ranges(fields: dict[str, Any]) -> None:
    """Names the joint, where msgspec would give an index."""
    rest = msgspec.convert(fields | {"state_min": (), "state_max": ()}, Manifest)
    names = dict(enumerate(rest.all_state_names or rest.joints))
    for field in ("state_min", "state_max"):
        values = fields.get(field)
        for at, value in enumerate(values if isinstance(values, list) else ()):
            if type(value) not in (int, float) or value != value:
                raise ValueError(f"{field} of {names.get(at, f'value {at}')} is {value!r}, not a number")


def _refuse_unknown(fields: object, kind: type[msgspec.Struct]) -> None:
    for name in fields if isinstance(fields, dict) else ():
        if name not in kind.__struct_fields__:
            raise ValueError(f"there is no field {name}; {suggestion(name, kind.__struct_fields__)}")
