"""The driver for a Gymnasium environment with continuous actions. docs/drivers.md is its guide.

An action is one step. A hold is no step at all, so it is exact whatever the actions mean. A position that the
observation lacks, such as a gripper's, reads as its last target.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nori_bus import BusError, Driver, Reading, printable
from nori_bus.sdk import ActionSpace, listing, needs_extra, suggestion

with needs_extra("gym"):
    import gymnasium


class GymDriver(Driver):
    is_real = False

    def __init__(
        self,
        env: str,
        options: dict[str, str] | None = None,
        joints: tuple[str, ...] = (),
        state: tuple[str, ...] = (),
        state_names: tuple[str, ...] = (),
        render: str | None = None,
        seed: int | None = None,
        action_kinds: str = "",
        rotations: str = "",
    ) -> None:
        self.action_kinds, self.rotations = action_kinds, rotations
        self._id, self._options = env, {name: _value(text) for name, text in (options or {}).items()}
        self.joints, self._state_keys, self._state_names = joints, state, state_names
        self._render, self._seed = render, seed
        self._env: Any = None
        self._entries: dict[str, NDArray[Any]] = {}
        self._success: bool | None = None

    def connect(self) -> None:
        self._env = _make(self._id, {**({"render_mode": "rgb_array"} if self._render else {}), **self._options})
        space = self._env.action_space
        if not isinstance(space, gymnasium.spaces.Box):
            raise BusError("unsupported", f"{printable(self._id)} takes {space} actions, and chunks need a Box")
        self.rate_hz = float(self._env.metadata.get("render_fps") or self.rate_hz)
        self.reset()

        vectors = [key for key, entry in self._entries.items() if not _is_image(entry)]
        if unknown := [key for key in self._state_keys if key not in vectors]:
            raise BusError(
                "bad_setting", f"the observation has no {listing(unknown)}; {suggestion(unknown[0], vectors)}"
            )
        self._state_keys = self._state_keys or tuple(vectors)
        self.joints = _names("joints", self.joints, "action", space.low.size)
        width = len(self._state())
        default_names = self.joints if width == len(self.joints) else ()  # as in a policy's meta
        self._state_names = _names("state_names", self._state_names or default_names, "state", width)
        declared = ActionSpace(self.joints, self.action_kinds, self.rotations)
        kinds = zip(self.joints, declared.declared, strict=True)
        unmeasured = {joint: kind for joint, kind in kinds if joint not in self._state_names}
        self.velocity_joints = tuple(joint for joint, kind in unmeasured.items() if kind is None)
        self._echoed = [joint for joint, kind in unmeasured.items() if kind == "absolute"]
        self._declared = declared
        self.cameras = tuple(self._images())

    def observe(self) -> Reading:
        state = dict(zip(self._state_names, self._state(), strict=True))
        state |= {joint: float(self._action[self.joints.index(joint)]) for joint in self._echoed}
        return Reading(state=state, images=self._images(), success=self._success)

    def apply(self, targets: Mapping[str, float]) -> Mapping[str, float] | None:
        if self._success is not None:
            return None
        space = self._env.action_space
        values = self._declared.nearest([targets[joint] for joint in self.joints], self._middle())
        action = values.reshape(space.shape).clip(space.low, space.high)
        self._action = action.ravel()
        observation, _, has_ended, is_cut_off, info = self._env.step(action.astype(space.dtype))
        self._take(observation)
        if has_ended or is_cut_off:
            self._success = bool(info.get("is_success", info.get("success", False)))
        return dict(zip(self.joints, action.ravel().tolist(), strict=True))

    def hold(self, targets: Mapping[str, float]) -> None:
        """The environment waits."""

    def reset(self) -> bool:
        self._take(self._env.reset(seed=self._seed)[0])
        self._success, self._action = None, self._middle()
        self._seed = None if self._seed is None else self._seed + 1
        return True

    def seed_next(self, seed: int) -> bool:
        self._seed = seed
        return True

    def close(self, *, release_torque: bool) -> None:
        if self._env is not None:
            self._env.close()

    def _take(self, observation: Any) -> None:
        self._entries = dict(_entries("", observation))
        if self._render:
            self._entries[self._render] = np.array(self._env.render())

    def _middle(self) -> NDArray[Any]:
        """Of the action space. Zero where that has no bounds."""
        space = self._env.action_space
        is_bounded = space.bounded_below & space.bounded_above
        return np.ravel(np.where(is_bounded, space.low / 2, 0) + np.where(is_bounded, space.high / 2, 0))

    def _state(self) -> list[float]:
        return [float(value) for key in self._state_keys for value in self._entries[key].flat]

    def _images(self) -> dict[str, NDArray[Any]]:
        """Under the names that LeRobot gives them, so that its checkpoints fit."""
        return {
            "image" if key in ("", "pixels") else key.removeprefix("pixels."): entry
            for key, entry in self._entries.items()
            if _is_image(entry)
        }


def _make(env_id: str, options: Mapping[str, Any]) -> Any:
    namespace, slash, _ = env_id.partition("/")
    try:
        if slash and namespace.isidentifier() and find_spec(namespace):
            import_module(namespace)  # by custom, `gym_pusht/PushT-v0` is registered by the package `gym_pusht`
        return gymnasium.make(env_id, **options)
    except Exception as error:
        raise BusError("bad_setting", f"Gymnasium cannot make {printable(f'{env_id}: {error}')}") from error


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _entries(key: str, observation: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Copies of the numeric arrays in an observation, by dotted key."""
    if isinstance(observation, Mapping | tuple):
        for name, inner in observation.items() if isinstance(observation, Mapping) else enumerate(observation):
            yield from _entries(f"{key}.{name}" if key else str(name), inner)
    elif (entry := np.array(observation)).dtype.kind in "biuf" and (entry.ndim < 3 or _is_image(entry)):
        yield key, entry


def _is_image(entry: NDArray[Any]) -> bool:
    return bool(entry.dtype == np.uint8 and entry.shape[2:] == (3,))


def _names(setting: str, given: Sequence[str], stem: str, count: int) -> tuple[str, ...]:
    if given and not len(given) == len(set(given)) == count:
        raise BusError("bad_setting", f"{setting} needs {count} distinct names, not {listing(given)}")
    return tuple(given) or tuple(f"{stem}{at}" for at in range(count))
