"""The inputs that a checkpoint was trained on. A fine-tune's config lists its base model's instead."""

import logging
import re

import numpy as np

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.stats import FeatureStats, width_of
from nori_adapters.lerobot.config import Config, Feature
from nori_adapters.lerobot.dataset import read_dataset
from nori_adapters.lerobot.families import family_of
from nori_adapters.lerobot.pipelines import Pipelines
from nori_bus import printable
from nori_bus.sdk import listing
from nori_foreign.lerobot import STATE

log = logging.getLogger(__name__)

_BLANK_CAMERA = re.compile(r"\.empty_(camera_)?\d+$")  # the policy makes those itself
_PADDING = {"mean": 0, "std": 1, "min": -1, "max": 1}


class TrainedInputs:
    """By the policy's own names. The stats say most, as they were saved with it; then the data set; then renames."""

    def __init__(self, checkpoint: Checkpoint, config: Config, pipelines: Pipelines) -> None:
        self._checkpoint, self._config, self._pipelines = checkpoint, config, pipelines
        self._family = family_of(config.type)
        visual = self._cameras()
        sizes = {name: self._size(name, feature) for name, feature in visual.items()}
        self.depths = {name: size for name, size in sizes.items() if visual[name].shape[0] == 1}  # LeRobot's rule
        self.cameras = {name: size for name, size in sizes.items() if name not in self.depths}
        self.vectors = {name: self._width(name, feature) for name, feature in self._vectors().items()}

    def stats(self, feature: str) -> FeatureStats:
        """One column for each of the robot's values; empty if they are not laid out so."""
        stats, layout = self._pipelines.stats_of(feature), self._family.stats_layout
        padding = [np.equal(stats[name], value) for name, value in _PADDING.items() if name in stats]
        if layout != "padded" or not padding:
            return {} if layout == "slots" else stats
        width = len(np.trim_zeros(~np.all(padding, axis=0), "b"))
        return {name: row[..., :width] for name, row in stats.items() if np.ndim(row)} if width else {}

    def _cameras(self) -> dict[str, Feature]:
        chosen = self._checkpoint.config.get(self._family.cameras_field or "")
        cameras = {
            name: feature
            for name, feature in self._config.input_features.items()
            if feature.type == "VISUAL" and not _BLANK_CAMERA.search(name)
            if not chosen or name in chosen
        }
        # Any other type would have crashed in training without one of its cameras.
        if not self._family.masks_absent_cameras or self._pipelines.in_weights:
            return cameras
        seen = {name for name in cameras if self._pipelines.stats_of(name)}
        seen = seen or {name for name in cameras if self._dataset_shape(name)}
        if not seen and (seen := cameras.keys() & self._pipelines.robots_name.keys()) and seen != cameras.keys():
            log.warning(
                "leaving out %s, which the checkpoint's rename map lacks; no stats or data set confirm this",
                listing(sorted(cameras.keys() - seen)),
            )
        return {name: feature for name, feature in cameras.items() if name in seen} or cameras

    def _vectors(self) -> dict[str, Feature]:
        features = sorted(self._config.input_features.items(), key=lambda item: item[0] != STATE)
        vectors = {name: feature for name, feature in features if feature.type in ("STATE", "ENV")}
        if not self._checkpoint.config.get(self._family.state_switch or "", True):
            vectors.pop(STATE, None)
        if self._family.masks_absent_cameras and self._pipelines.stats_of(STATE):  # these read no other vector
            return {name: feature for name, feature in vectors.items() if self._pipelines.stats_of(name)}
        return vectors

    def _size(self, name: str, feature: Feature) -> tuple[int, int]:
        if len(feature.shape) != 3 or feature.shape[0] not in (1, 3):
            raise self._checkpoint.refusal(
                f"takes {printable(name)} of shape {feature.shape}, which is neither RGB nor depth"
            )
        return feature.shape[1], feature.shape[2]

    def _width(self, name: str, feature: Feature) -> int:
        if len(feature.shape) != 1:
            raise self._checkpoint.refusal(f"takes {printable(name)} of shape {feature.shape}, not a flat vector")
        if width := width_of(self.stats(name)):
            return width
        pads_state = self._family.masks_absent_cameras and not self._pipelines.in_weights
        return ((pads_state and self._dataset_shape(name)) or feature.shape)[0]

    def _dataset_shape(self, name: str) -> tuple[int, ...]:
        return read_dataset(self._checkpoint, ask_hub=True).shapes.get(self._pipelines.robots_name.get(name, name), ())
