"""A checkpoint's files, in a folder or on the Hub. Weights are fetched last, and never unpickled."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from nori_adapters._common import hub
from nori_adapters._common.tensors import TensorFile
from nori_bus import BusError, printable, sdk
from nori_bus.sdk import listing

T = TypeVar("T")
Pairs = list[tuple[str, Any]]

_PICKLES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
_DESCRIPTIONS = ["*.json", "*policy_*processor*.safetensors"]
_NEVER_NEEDED = ["checkpoint*/*", "training_state/*", "*.mp4", "*.onnx"]
_MAX_JSON_BYTES = 64 * 2**20
_NEVER_UNPICKLED = "a pickle can run code, so it is never loaded; save the model as safetensors"


class Checkpoint:
    def __init__(self, model: str) -> None:
        self.source = model
        path = Path(model).expanduser()
        # A mistyped path that starts in a folder here is not sent to the Hub.
        may_be_on_hub = not path.exists() and (hub.is_hub_id(model) or not Path(model.partition("/")[0]).is_dir())
        self._hub_id, self._subfolder = (may_be_on_hub and hub.split_folder(model)) or ("", "")
        top = self._download(_DESCRIPTIONS) if self._hub_id else _local_folder(path)
        self._commit = top.name if self._hub_id else ""
        self._fetched = False
        self.folder = self.named_folder = top / self._subfolder
        inner = self.folder / "pretrained_model"  # where lerobot-train puts it, beside the optimiser's state
        if inner.is_dir() and not self.has("config.json"):
            self.folder = inner if self._hub_id else inner.resolve()
        if not self.has("config.json"):
            raise self._no_config()
        self.config = self.read("config.json", dict[str, Any])

    @property
    def kind(self) -> str | None:
        """The kind that serves this layout."""
        if "type" in self.config:
            return "lerobot"
        return {"molmoact2": "molmoact2", "gr00tn1d7": "groot"}.get(str(self.config.get("model_type")).lower())

    @property
    def has_weights(self) -> bool:
        """False while they are still on the Hub."""
        return not self._hub_id or self._fetched

    def wrong_type(self, wanted: str) -> BusError:
        if "input_shapes" in self.config:
            return self.refusal(
                "was saved by LeRobot in 2024, in a layout that no release since reads; "
                "take a later revision of it, or train it again"
            )
        found = printable(str(self.config.get("type") or self.config.get("model_type") or "unknown"))
        layout = "LeRobot" if self.kind == "lerobot" else "Hugging Face"
        advice = f"; use --kind {self.kind}" if self.kind else ""
        return self.refusal(f"is a {layout} checkpoint of type {found}, and this kind needs {wanted}{advice}")

    def refusal(self, fault: str) -> BusError:
        return BusError("load_failed", f"{printable(self.source)} {fault}")

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def read(self, name: str, shape: type[T]) -> T:
        if not self.has(name):
            raise self.refusal(f"has no {printable(name)}")
        return read_json(self.folder / name, shape)

    def fetch(self) -> None:
        """Download the rest of the same commit, and check the weights."""
        if self._hub_id:
            self._hub_id = f"{self._hub_id.partition('@')[0]}@{self._commit}"
            self._download(["*"], [f"*{suffix}" for suffix in _PICKLES])
        self._fetched = True
        self.weights()

    def weights(self) -> list[TensorFile]:
        name = "adapter_model.safetensors" if self.has("adapter_config.json") else "model.safetensors"
        if self.has(name):
            return [TensorFile(self.folder / name)]
        if self.has(f"{name}.index.json"):
            shards = self.read(f"{name}.index.json", _Index).weight_map.values()
            return [TensorFile(self.folder / shard) for shard in sorted(set(shards))]
        pickles = self._pickles()
        found = f", only {listing(pickles)}" if pickles else ""
        raise self.refusal(f"has no {name}{found}" + (f": {_NEVER_UNPICKLED}" if found or self._hub_id else ""))

    def identity(self, *choices: object) -> str:
        """The same for every copy of these weights, served with the same stats and `choices`."""
        digest = hashlib.sha256(msgspec.json.encode(choices))
        if self._hub_id:
            digest.update(f"{self._commit}{self._subfolder}".encode())
        else:
            for file in self.weights():
                digest.update(file.fingerprint())
        return digest.hexdigest()[:16]

    def check_finite(self, actions: ArrayLike) -> None:
        if not np.isfinite(actions).all():
            raise self.refusal("gives actions that are not finite: its weights hold NaN, or overflow")

    def _download(self, wanted: Sequence[str], unwanted: Sequence[str] = ()) -> Path:
        return hub.download(
            self._hub_id,
            allow_patterns=[self._subfolder + pattern for pattern in wanted],
            ignore_patterns=[self._subfolder + pattern for pattern in (*_NEVER_NEEDED, *unwanted)],
        )

    def _no_config(self) -> BusError:
        if pickles := self._pickles():
            return self.refusal(f"holds only {listing(pickles)}: {_NEVER_UNPICKLED}")
        below = (path for depth in (1, 2, 3) for path in self.folder.glob("*/" * depth + "config.json"))
        if folders := sorted(str(path.parent.relative_to(self.folder)) for path in below):
            return self.refusal(f"has no config.json; add one of its folders to the name: {listing(folders)}")
        hint = "; a model in a folder of a repository is owner/name/folder" if self._hub_id else ""
        return self.refusal(f"has no config.json, so it is not a checkpoint{hint}")

    def _pickles(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("*") if path.suffix.lower() in _PICKLES)


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def read_json(path: Path, shape: type[T], pairs_hook: Callable[[Pairs], dict[str, Any]] = dict) -> T:
    try:
        return msgspec.convert(sdk.read_json(path, _MAX_JSON_BYTES, pairs_hook), shape, strict=False)
    except (OSError, msgspec.ValidationError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise BusError("load_failed", printable(f"{path} is not valid: {reason}")) from None


def once_each(pairs: Pairs, fault: str) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{repeated[0]} {fault}")
    return dict(pairs)


def _local_folder(path: Path) -> Path:
    shown = printable(str(path))
    if path.is_file() and path.suffix.lower() in _PICKLES:
        raise BusError("load_failed", f"{shown} is a pickle: {_NEVER_UNPICKLED}")
    if path.is_file():
        raise BusError("load_failed", f"{shown} is a file: give the checkpoint's folder")
    if not path.is_dir():
        raise BusError("load_failed", f"there is no folder {shown}, and a Hub id looks like owner/name")
    return path.resolve()
