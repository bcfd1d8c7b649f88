"""Which key of an observation feeds which input of the policy.

The operator's flags come first, then equal names, then a preset. Nothing goes by the order of a map.
"""

import logging
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nori_bridges.serving.keyed import groups
from nori_bridges.serving.keyed.groups import Groups
from nori_bridges.serving.keyed.options import KeyedSettings
from nori_bus import BusError, Meta, printable
from nori_bus.sdk import check_camera_map, listing, short_camera_name, short_joint_name
from nori_foreign.observation_keys import dotted, plain_name
from nori_foreign.robots import PRESETS, Preset

log = logging.getLogger(__name__)

StateKeys = Mapping[str, list[int] | None]  # key -> places; None takes the next ones, as many as it has values

_IMAGE_PREFIXES = ("video.", "image.", "images.")
_STATE_PREFIXES = ("state.", "observation.state.")


class KeyMap:
    """For one policy. Flags that do not fit it are refused when this is made."""

    def __init__(self, settings: KeyedSettings, meta: Meta) -> None:
        if "act" not in meta.abilities:
            raise BusError("unsupported", f"policy kind {meta.kind} cannot act")
        check_camera_map(meta, settings.cameras, "bad_setting")
        self._meta = meta
        self._cameras = {short_camera_name(name): key for name, key in settings.cameras.items()}
        self.declared_state = groups.declared(meta, "state", settings.state) if settings.state else {}
        self.declared_action = groups.declared(meta, "action", settings.action) if settings.action else {}
        self.state_groups = self.declared_state or groups.usual(meta, "state")
        # The places of a row that goes out whole. A client that orders its state its own way gets its actions so too.
        like_state = self.declared_state if self._is_like_a_row(self.declared_state) else {}
        self.row_order = groups.joined(self.declared_action or like_state) or list(range(meta.dof))
        self._has_warned = False

    def cameras(self, offered: Collection[str], preset: Preset | None) -> dict[str, str]:
        """The policy's camera -> its key."""
        keys = _Keys(key for key in offered if not is_state_group(key))
        fed: dict[str, str] = {}
        for camera in self._meta.cameras:
            name = short_camera_name(camera)
            if name in self._cameras:
                fed[camera] = keys.require(self._cameras[name], f"--camera {name}")
            elif key := keys.find(name) or keys.find(f"{name}_image") or _by_preset(name, offered, preset):
                fed[camera] = key
        absent = listing(short_camera_name(camera) for camera in self._meta.cameras if camera not in fed)
        advice = f"the observation has {listing(offered)}; to map a key, give the bridge --camera POLICY_NAME=KEY"
        if len(fed) < (self._meta.min_images or 0):
            raise BusError("bad_input", f"no key feeds camera {absent}: {advice}")
        if len(fed) < len(self._meta.cameras) and not self._has_warned:
            self._has_warned = True
            log.warning("the policy runs without camera %s: %s", absent, advice)
        return fed

    def state(self, offered: Collection[str], preset: Preset | None) -> StateKeys:
        if not self._meta.state_dim:
            return {}
        keys = _Keys(key for key in offered if not dotted(key).startswith(_IMAGE_PREFIXES))
        if self.declared_state:
            return {keys.require(name, "--state"): places for name, places in self.declared_state.items()}
        if preset:
            return {keys.require(key, "the preset"): None for key in preset.state}
        if key := keys.find("state"):
            return {key: None}
        by_joint = groups.in_order(dict.fromkeys(map(short_joint_name, self._meta.state_names), 1))
        for candidate in (self.state_groups, by_joint):
            found = {key: places for name, places in candidate.items() if (key := keys.find(name))}
            if found and len(found) == len(candidate):
                return found
        if len(sent_groups := list(filter(is_state_group, offered))) == 1:
            return {sent_groups[0]: None}
        raise BusError(
            "bad_input",
            f"the state was not found: the policy takes `state` or the groups {listing(self.state_groups)}, and the "
            f"observation has {listing(offered)}; to name others, in order, give the bridge --state KEY=WIDTH",
        )

    def action_groups(self, state: Groups) -> Groups:
        """Unless someone says otherwise, actions come back in the groups that the state came in."""
        meta = self._meta
        mirrored = {plain_name(key): places for key, places in state.items()} if self._is_like_a_row(state) else {}
        return self.declared_action or groups.of_checkpoint(meta, "action") or mirrored or groups.usual(meta, "action")

    def _is_like_a_row(self, state: Groups) -> bool:
        return len(groups.joined(state)) == self._meta.dof and self._meta.state_names == self._meta.joints


def recognise(observation: Mapping[str, Any]) -> Preset | None:
    """The preset whose state keys and first camera are all there."""
    for preset in PRESETS.values():
        if all(key in observation for key in (*preset.state, next(iter(preset.cameras)))):
            return preset
    return None


def is_state_group(key: str) -> bool:
    return dotted(key).startswith(_STATE_PREFIXES)


def _by_preset(camera: str, offered: Collection[str], preset: Preset | None) -> str | None:
    known = preset.cameras if preset else {}
    return next((key for key, cameras in known.items() if camera in cameras and key in offered), None)


class _Keys:
    """An observation's keys, found by their full spelling or their plain name."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = list(keys)
        self._by_name: dict[str, list[str]] = {}
        for key in self._keys:
            plain = plain_name(key)  # `video[observation.images.top]` has two prefixes
            for name in {key, dotted(key), short_joint_name(plain), plain_name(plain)}:
                self._by_name.setdefault(name, []).append(key)

    def find(self, name: str) -> str | None:
        found = self._by_name.get(name, [])
        if len(found) > 1:
            raise BusError("bad_input", f"{printable(name)} could be any of {listing(found)}: send one, or map it")
        return found[0] if found else None

    def require(self, name: str, asker: str) -> str:
        if key := name if name in self._keys else self.find(name):
            return key
        raise BusError(
            "bad_input", f"{asker} needs the key {printable(name)}, and the observation has {listing(self._keys)}"
        )
