"""A checkpoint's saved processors, read as data: what they rename, and the stats that they normalise with.

LeRobot passes a feature through untouched when it finds no stats for it, so normalised values would reach the
robot as joint targets. Here that is a refusal.
"""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import numpy as np

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.stats import FeatureStats
from nori_adapters._common.tensors import TensorFile
from nori_adapters.lerobot.config import Config
from nori_adapters.lerobot.older import implied_normaliser, stats_in_weights
from nori_bus import BusError, printable
from nori_bus.sdk import Floats, listing, suggestion
from nori_foreign.lerobot import ACTION, STATE

Stats = dict[str, dict[str, Floats]]  # feature -> name -> values

_STATS_OF_MODE = {
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}
# GR00T normalises inside steps of its own, by minimum and maximum.
_GROOT_STEPS = {"groot_n1_7_pack_inputs_v1": STATE, "groot_action_unpack_unnormalize_v2": ACTION}


class Step(msgspec.Struct):
    registry_name: str = ""
    config: dict[str, Any] = {}
    state_file: str | None = None
    artifacts: dict[str, str] = {}  # settings that name a folder in the checkpoint


class _Pipeline(msgspec.Struct):
    steps: list[Step]


class Pipelines:
    """`stats_set` picks among stats that were saved under data sets' names, such as `so100.buffer.action`."""

    def __init__(self, checkpoint: Checkpoint, config: Config, stats_set: str | None) -> None:
        self._checkpoint = checkpoint
        self._stats_set = stats_set and stats_set.removesuffix(".buffer")
        self.in_weights = not checkpoint.has("policy_preprocessor.json")
        if self.in_weights:
            self.before = self.after = [Step(config=implied_normaliser(checkpoint, config))]
        else:
            self.before = checkpoint.read("policy_preprocessor.json", _Pipeline).steps
            self.after = checkpoint.read("policy_postprocessor.json", _Pipeline).steps
        self.awaits_weights = self.in_weights and not checkpoint.has_weights  # until then, it knows no stats
        rename_map = self.setting("rename_observations_processor", "rename_map") or {}
        self.robots_name: dict[str, str] = {policys: robots for robots, policys in rename_map.items()}
        self.stats: dict[str, FeatureStats] = {}  # by feature, for those that are normalised
        self.seen_in_training: Stats = {}  # every feature that has stats
        self._lookups: list[tuple[str, tuple[str, ...], FeatureStats]] = []  # feature, what it needs, what it finds
        self.overrides_before = self._read(self.before, for_actions=False)
        self.overrides_after = self._read(self.after, for_actions=True)

    def setting(self, step_name: str, name: str) -> Any:
        return next((step.config.get(name) for step in self.before if step.registry_name == step_name), None)

    def stats_of(self, feature: str) -> FeatureStats:
        """The training data's, whether or not they normalise it."""
        seen = self.seen_in_training
        return self.stats.get(feature) or seen.get(feature) or seen.get(self.robots_name.get(feature, ""), {})

    def check(self, cameras: Collection[str], vectors: Collection[str]) -> list[str]:
        """Refuse unless the actions, and each of these inputs that is normalised, find their stats. Gives warnings."""
        warnings = []
        for feature, names, found in self._lookups:
            if feature in cameras and not found and self.robots_name.get(feature) in self.seen_in_training:
                # Before 0.7, lerobot-train renamed a camera and not its stats.
                warnings.append(f"{self.robots_name[feature]} is not normalised, as it was not in training")
            elif feature in (*cameras, *vectors, ACTION):
                self._check_feature(feature, names, found, feature in cameras)
        return warnings

    def _read(self, steps: list[Step], for_actions: bool) -> dict[str, dict[str, Any]]:
        """Gives what LeRobot must be told, by step, to find the stats that were found here."""
        overrides: dict[str, dict[str, Any]] = {}
        for step in steps:
            if self.awaits_weights or not ("norm_map" in step.config or step.registry_name in _GROOT_STEPS):
                continue
            features = {*step.config.get("features", ()), STATE, ACTION}
            sets = _by_data_set(self._saved(step), features)
            saved = self._choose(sets, _needs(step, step.config.get("norm_map", {}), for_actions))
            stats = _with_underscores(saved, features)
            norm_map = _lost_modes(step, {name: stats[name] for name in stats.keys() - saved.keys()})
            needs = _needs(step, norm_map, for_actions)
            self._lookups += [(feature, names, stats.get(feature, {})) for feature, names in needs.items()]
            self.stats |= {feature: stats[feature] for feature in needs if feature in stats}
            self.seen_in_training |= stats
            if needs and (self._stats_set or stats.keys() != saved.keys()):
                overrides[step.registry_name] = {"stats": stats, **({"norm_map": norm_map} if norm_map else {})}
        return overrides

    def _saved(self, step: Step) -> dict[str, Floats]:
        if self.in_weights:
            return stats_in_weights(self._checkpoint)
        return TensorFile(self._checkpoint.folder / step.state_file).arrays() if step.state_file else {}

    def _choose(self, sets: dict[str, Stats], needs: Collection[str]) -> Stats:
        plain = sets.pop("", {})
        if self._stats_set and needs and self._stats_set not in sets:
            known = suggestion(self._stats_set, sets)
            raise BusError("bad_setting", f"there is no set of stats {printable(self._stats_set)}; {known}")
        if self._stats_set:
            return plain | sets.get(self._stats_set, {})
        # LeRobot 0.3 saved infinities where a policy had been given no stats.
        usable = {name for name, stats in plain.items() if all(np.isfinite(row).all() for row in stats.values())}
        if any(feature not in usable and feature in stats for stats in sets.values() for feature in needs):
            raise self._checkpoint.refusal(
                f"keeps its normalisation stats under the names of data sets: {listing(sorted(sets))}; "
                "choose the one that matches the robot with --set stats=NAME"
            )
        return plain

    def _check_feature(self, feature: str, names: tuple[str, ...], stats: FeatureStats, is_camera: bool) -> None:
        remedy = "save its processors with the training data's stats"
        if absent := [name for name in names if name not in stats]:
            plain = "; or, if it was trained on plain pixels, set VISUAL to IDENTITY in policy_preprocessor.json"
            raise self._checkpoint.refusal(
                f"is missing the normalisation stats {listing(absent)} of {printable(feature)}; {remedy}"
                + (plain if is_camera else "")
            )
        if not all(np.isfinite(stats[name]).all() for name in names):
            raise self._checkpoint.refusal(
                f"has normalisation stats for {printable(feature)} that are not finite; {remedy}"
            )


def _by_data_set(saved: dict[str, Floats], features: Collection[str]) -> dict[str, Stats]:
    """The data set is "" for stats that name none."""
    spellings = sorted({*features, *map(_dotted, features)}, key=len, reverse=True)
    sets: dict[str, Stats] = {}
    for key, values in saved.items():
        full_name, _, name = key.rpartition(".")
        feature = next((each for each in spellings if f".{full_name}".endswith(f".{each}")), full_name)
        data_set = full_name.removesuffix(feature).removesuffix(".").removesuffix(".buffer")
        sets.setdefault(data_set, {}).setdefault(feature, {})[name] = values
    return sets


def _dotted(feature: str) -> str:
    return feature.replace("_", ".")


def _with_underscores(saved: Stats, features: Iterable[str]) -> Stats:
    """LeRobot's migration turns each `_` of a name into `.`. Undo that, where only one feature can be meant."""
    stats, meant = dict(saved), [(_dotted(feature), feature) for feature in features]
    for name in saved:
        candidates = [feature for dotted, feature in meant if dotted == name]
        if len(candidates) == 1 and candidates[0] not in saved:
            stats[candidates[0]] = stats.pop(name)
    return stats


def _lost_modes(step: Step, migrated: Stats) -> dict[str, str]:
    """The step's modes, with the one for environment state that the migration leaves out. Its stats tell which."""
    modes: dict[str, str] = dict(step.config.get("norm_map", {}))
    for feature, stats in migrated.items():
        if step.config["features"][feature]["type"] == "ENV":
            fitting = (mode for mode, names in _STATS_OF_MODE.items() if stats.keys() == set(names))
            modes.setdefault("ENV", next(fitting, "IDENTITY"))
    return modes


def _needs(step: Step, norm_map: dict[str, str], for_actions: bool) -> dict[str, tuple[str, ...]]:
    """The stats that a step looks up, by feature."""
    if step.registry_name in _GROOT_STEPS and step.config.get("normalize_min_max", True):
        return {_GROOT_STEPS[step.registry_name]: _STATS_OF_MODE["MIN_MAX"]}
    types = {name: feature["type"] for name, feature in step.config.get("features", {}).items()}
    only = step.config.get("normalize_observation_keys") or types
    inputs = {name: kind for name, kind in types.items() if kind != "ACTION" and name in only}
    kinds = {ACTION: "ACTION"} if for_actions else inputs
    modes = {name: norm_map.get(kind) for name, kind in kinds.items()}
    return {name: _STATS_OF_MODE[mode] for name, mode in modes.items() if mode in _STATS_OF_MODE}
