"""A named part of the state or of an action row, and its values in the model's own space.

Arrays are float32 with the axes (batch, time, values).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.stats import width_of
from nori_adapters.groot.options import ActionConfig, Modality, Options
from nori_bus import printable
from nori_bus.sdk import Floats, listing

Stats = Mapping[str, Mapping[str, Any]]  # state, action or relative_action -> group -> name -> values

_POSE_WIDTHS = {"XYZ_ROT6D": 9, "XYZ_ROTVEC": 6}


@dataclass(frozen=True, kw_only=True)
class Group:
    name: str
    places: slice  # in the robot's vector
    coding: Literal["range", "mean_std", "sin_cos"]
    stats: Floats  # low and high, or mean and deviation; a relative group's may have a row for each step
    clips: bool
    anchor: slice | None = None  # the places in the state that its actions are relative to
    is_pose: bool = False  # so a relative action is in the frame of the end effector

    @property
    def width(self) -> int:
        return int(self.places.stop - self.places.start)

    def encode(self, values: Floats) -> Floats:
        if self.coding == "sin_cos":
            return np.concatenate([np.sin(values), np.cos(values)], axis=-1)
        if self.coding == "mean_std":
            mean, deviation = self._mean_and_deviation(values)
            return (values - mean) / deviation
        low, high = self._stats_for(values)
        varies = ~np.isclose(high, low)
        scaled: Floats = np.where(varies, 2 * (values - low) / np.where(varies, high - low, 1) - 1, 0)
        return scaled.clip(-1, 1) if self.clips else scaled

    def decode(self, rows: Floats) -> Floats:
        if self.coding == "mean_std":
            mean, deviation = self._mean_and_deviation(rows)
            return rows * deviation + mean
        low, high = self._stats_for(rows)
        decoded: Floats = (rows.clip(-1, 1) + 1) / 2 * (high - low) + low  # whatever `clip_outliers` says
        return decoded

    def _stats_for(self, values: Floats) -> Floats:
        return self.stats[:, : values.shape[1]] if self.stats.ndim == 3 else self.stats

    def _mean_and_deviation(self, values: Floats) -> tuple[Floats, Floats]:
        """A value that never varied passes as it is."""
        mean, deviation = self._stats_for(values)
        return np.where(deviation != 0, mean, 0), np.where(deviation != 0, deviation, 1)


class GroupReader:
    def __init__(self, checkpoint: Checkpoint, options: Options, stats: Stats) -> None:
        self._checkpoint, self._options, self._stats = checkpoint, options, stats

    def state(self, modality: Modality) -> list[Group]:
        circular = (self._options.apply_sincos_state_encoding and modality.sin_cos_embedding_keys) or ()
        return [
            self._group("state", name, places, modality, is_circular=name in circular)
            for name, places in self._places("state", modality).items()
        ]

    def action(self, modality: Modality, state: list[Group], rows: int) -> list[Group]:
        places = self._places("action", modality)
        configs = modality.action_configs or [ActionConfig()] * len(places)
        if len(configs) != len(places):
            raise self._checkpoint.refusal(f"has {len(configs)} action_configs for {len(places)} groups of actions")
        groups = []
        for (name, where), config in zip(places.items(), configs, strict=True):
            if config.rep == "RELATIVE" and self._options.use_relative_action:
                anchor = self._anchor(name, where.stop - where.start, config, state)
                group = self._group(
                    "relative_action", name, where, modality, anchor=anchor, is_pose=config.type == "EEF"
                )
            else:  # NVIDIA's processor leaves DELTA as the data had it
                group = self._group("action", name, where, modality)
            if group.stats.ndim == 3 and (covered := group.stats.shape[1]) < rows:
                raise self._checkpoint.refusal(f"has stats of {printable(name)} for {covered} rows, and needs {rows}")
            groups.append(group)
        return groups

    def _places(self, section: str, modality: Modality) -> dict[str, slice]:
        places, start = {}, 0
        for name in modality.modality_keys:
            try:
                width = width_of(self._stats.get(section, {}).get(name, {}))
            except (TypeError, ValueError):
                width = 0
            if not width:
                raise self._checkpoint.refusal(f"is missing the normalisation stats of {section}.{printable(name)}")
            places[name] = slice(start, start := start + width)
        return places

    def _group(
        self, section: str, name: str, places: slice, modality: Modality, is_circular: bool = False, **more: Any
    ) -> Group:
        clips = self._options.clip_outliers
        if is_circular:
            return Group(name=name, places=places, coding="sin_cos", stats=np.zeros(0, np.float32), clips=clips)
        if name in (modality.mean_std_embedding_keys or ()):
            stats = self._pair(section, name, places, "mean", "std")
            return Group(name=name, places=places, coding="mean_std", stats=stats, clips=clips, **more)
        # NVIDIA's relative actions go by their whole range, whatever `use_percentiles` says.
        bounds = ("q01", "q99") if self._options.use_percentiles and section != "relative_action" else ("min", "max")
        stats = self._pair(section, name, places, *bounds)
        return Group(name=name, places=places, coding="range", stats=stats, clips=clips, **more)

    def _pair(self, section: str, name: str, places: slice, *wanted: str) -> Floats:
        width, most_axes = places.stop - places.start, 2 if section == "state" else 3
        try:
            pair = np.array([self._stats[section][name][stat] for stat in wanted], np.float32)
        except (KeyError, TypeError, ValueError):
            pair = np.zeros(0, np.float32)
        if not (2 <= pair.ndim <= most_axes and pair.shape[-1] == width and np.isfinite(pair).all()):
            raise self._checkpoint.refusal(
                f"is missing the normalisation stats of {section}.{printable(name)}: statistics.json needs "
                f"{listing(wanted)}, as {width} finite numbers each"
            )
        return pair

    def _anchor(self, name: str, width: int, config: ActionConfig, state: list[Group]) -> slice:
        key, subject = config.state_key or name, f"has the relative action {printable(name)}"
        anchor = next((group for group in state if group.name == key), None)
        if anchor is None or anchor.width != width:
            raise self._checkpoint.refusal(
                f"{subject}, and no state {printable(key)} of {width} values for it to follow"
            )
        if config.type == "EEF" and _POSE_WIDTHS.get(config.format) != width:
            raise self._checkpoint.refusal(
                f"{subject} of type EEF, with {width} values in the format {config.format}; "
                "a pose must be XYZ_ROT6D with 9, or XYZ_ROTVEC with 6"
            )
        return anchor.places
