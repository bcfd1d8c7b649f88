"""The rate, joint names and shapes of the data set that a checkpoint was trained on."""

import functools
import logging
import os
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

import msgspec

from nori_adapters._common import hub
from nori_adapters._common.checkpoint import Checkpoint, read_json
from nori_adapters._common.declared import Declared
from nori_bus import BusError
from nori_foreign.lerobot import ACTION, STATE, flat_names

log = logging.getLogger(__name__)

_INFO = "meta/info.json"


class _Dataset(msgspec.Struct):
    repo_id: str = ""
    root: str | None = None
    revision: str | None = None
    subfolder: str | None = None
    depth_output_unit: Literal["mm", "m"] = "mm"


class _Training(msgspec.Struct):
    dataset: _Dataset


class _Feature(msgspec.Struct):
    names: Any = None
    shape: tuple[int, ...] = ()


class _Info(msgspec.Struct):
    fps: float | None = None
    features: dict[str, _Feature] = {}


class Dataset(NamedTuple):
    declared: Declared
    shapes: dict[str, tuple[int, ...]]  # of each feature

    def image_size(self, camera: str) -> tuple[int, int] | None:
        shape = self.shapes.get(camera, ())  # channels come first in the oldest data sets
        return None if len(shape) != 3 else (shape[1], shape[2]) if shape[0] == 3 else (shape[0], shape[1])


@functools.lru_cache(maxsize=2)
def read_dataset(checkpoint: Checkpoint, ask_hub: bool) -> Dataset:
    """Empty if the data set cannot be found: it is often private, or on the machine that trained."""
    if not checkpoint.has("train_config.json"):
        return Dataset(Declared(), {})
    try:
        path = _find_info(checkpoint.read("train_config.json", _Training).dataset, ask_hub)
        info = read_json(path, _Info) if path else _Info()
    except (BusError, OSError) as error:
        log.warning("cannot read the training data set's info: %s", error)
        return Dataset(Declared(), {})
    joints, state_names = (flat_names(info.features.get(key, _Feature()).names) for key in (ACTION, STATE))
    shapes = {name: feature.shape for name, feature in info.features.items()}
    return Dataset(Declared(chunk_hz=info.fps, joints=joints, state_names=state_names), shapes)


def depth_unit_mm(checkpoint: Checkpoint) -> int:
    """The unit in which training read depth."""
    training = checkpoint.read("train_config.json", _Training) if checkpoint.has("train_config.json") else None
    return 1000 if training and training.dataset.depth_output_unit == "m" else 1


def _find_info(dataset: _Dataset, ask_hub: bool) -> Path | None:
    cache = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    home = Path(os.environ.get("HF_LEROBOT_HOME") or Path(cache, "lerobot"))
    info = str(PurePosixPath(dataset.subfolder or "", _INFO))
    for folder in (dataset.root, str(home / dataset.repo_id)):
        if folder and (path := Path(folder, info).expanduser()).is_file():
            return path
    if not (ask_hub and hub.is_hub_id(dataset.repo_id)):
        return None
    hub_id = f"{dataset.repo_id}@{dataset.revision}" if dataset.revision else dataset.repo_id
    return hub.download(hub_id, repo_type="dataset", allow_patterns=[info]) / info
