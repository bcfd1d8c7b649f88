"""A robot's cameras and state, put under the policy's names and in its order.

Names are matched, never guessed. The only spellings taken as equal are LeRobot's: `observation.images.wrist`
is `wrist`, and `elbow.pos` is `elbow`.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nori_bus.errors import BusError, Code, listing
from nori_bus.wire.arrays import Floats
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.messages import State
from nori_bus.wire.meta import Meta

_HOW_TO_MAP = "to map them, give the node --camera POLICY_NAME=ROBOT_NAME"


def check_ability(meta: Meta, ability: str) -> None:
    if ability not in meta.abilities:
        raise BusError("unsupported", f"kind {meta.kind} cannot {ability}; it offers {listing(meta.abilities)}")


def short_camera_name(name: str) -> str:
    return name.removeprefix("observation.images.").removeprefix("observation.")


def short_joint_name(name: str) -> str:
    return name.removesuffix(".pos")


def check_camera_map(meta: Meta, camera_map: Mapping[str, str], code: Code) -> None:
    if not camera_map:
        return
    wanted = {short_camera_name(name) for name in (*meta.cameras, *meta.depths)}
    if unknown := [name for name in camera_map if short_camera_name(name) not in wanted]:
        raise BusError(
            code,
            f"the camera map names {listing(unknown)}, and the policy's cameras are "
            f"{listing(dict.fromkeys(meta.cameras + meta.depths))}; the policy's name comes first",
        )


def match_cameras(
    meta: Meta, offered: Collection[str], camera_map: Mapping[str, str], missing_code: Code
) -> dict[str, str]:
    """The policy's camera -> the offered one that feeds it. Spare cameras are left out."""
    exact = {camera: camera for camera in meta.cameras if camera in offered}
    if not camera_map and len(exact) == len(meta.cameras) >= (meta.min_images or 0):
        return exact  # the usual case, and on the path of every act
    matched, absent = _match(meta.cameras, offered, camera_map)
    mapped_but_absent = set(absent) & {short_camera_name(name) for name in camera_map.values()}
    if mapped_but_absent or len(matched) < (meta.min_images or 0):
        if not meta.cameras:
            raise BusError("bad_input", "the policy names no cameras, so send its images inline, as a list")
        fix = _HOW_TO_MAP if offered else "publish or send them first"
        raise BusError(
            missing_code,
            f"no frames from camera {listing(absent)}: the policy wants {listing(meta.cameras)} and the robot "
            f"has {listing(sorted(offered))}; {fix}",
        )
    return matched


def match_depths(
    meta: Meta, offered: Collection[str], camera_map: Mapping[str, str], missing_code: Code
) -> dict[str, str]:
    """As `match_cameras`, but none may be missing. The map of a camera is that of its depth too."""
    matched, absent = _match(meta.depths, offered, camera_map)
    if absent:
        fix = _HOW_TO_MAP if offered else "publish or send it first"
        raise BusError(
            missing_code,
            f"no depth from camera {listing(absent)}: the policy wants the depth of {listing(meta.depths)} and the "
            f"robot has that of {listing(sorted(offered))}; {fix}",
        )
    return matched


def _match(
    cameras: Sequence[str], offered: Collection[str], camera_map: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Those that are offered, and the robot's names for those that are not."""
    mapped = {short_camera_name(ours): theirs for ours, theirs in camera_map.items()}
    by_short_name = {short_camera_name(name): name for name in offered}
    matched, absent = {}, []
    for camera in cameras:
        wanted = mapped.get(short_camera_name(camera), camera)
        found = wanted if wanted in offered else by_short_name.get(short_camera_name(wanted))
        if found is None:
            absent.append(short_camera_name(wanted))
        else:
            matched[camera] = found
    return matched, absent


def name_depths(meta: Meta, depths: Mapping[str, Depth], camera_map: Mapping[str, str]) -> dict[str, Depth]:
    return {ours: depths[theirs] for ours, theirs in match_depths(meta, depths, camera_map, "bad_input").items()}


def name_images(
    meta: Meta, images: Mapping[str, Image] | Sequence[Image], camera_map: Mapping[str, str]
) -> dict[str, Image]:
    if isinstance(images, Mapping):
        return {ours: images[theirs] for ours, theirs in match_cameras(meta, images, camera_map, "bad_input").items()}
    fewest, most = meta.min_images or 0, meta.max_images or 0
    if not fewest <= len(images) <= most:
        wanted = str(most) if fewest == most else f"{fewest} to {most}"
        raise BusError(
            "bad_input",
            f"the policy takes {wanted} images (cameras: {listing(meta.cameras)}), not {len(images)}",
        )
    return name_by_position(images, meta.cameras)


def name_by_position(images: Sequence[Image], cameras: Sequence[str] = ()) -> dict[str, Image]:
    return {cameras[at] if at < len(cameras) else f"image{at}": image for at, image in enumerate(images)}


def order_state(meta: Meta, state: State) -> Floats:
    """The policy's state vector. Spare named values are left out; a bare vector must fit exactly."""
    is_in_order = state.names is None or (meta.state_names and state.names == meta.state_names)
    values = state.values if is_in_order else state.values[_positions(meta, state.names or ())]
    fewest, most = meta.min_state_dim or 0, meta.state_dim or 0
    if not fewest <= len(values) <= most:
        wanted = str(most) if fewest == most else f"{fewest} to {most}"
        raise BusError("bad_input", f"the state has {len(values)} values, and the policy takes {wanted}")
    if not math.isfinite(sum(values.tolist())):  # for a few float32s, quicker than numpy
        at = int(np.argmin(np.isfinite(values)))
        raise BusError("bad_input", f"state {_state_name(meta, at)} is {values[at]}, not a finite number")
    return values


def out_of_range(meta: Meta, values: Floats) -> str | None:
    """A warning if the state lies far from the training data, as it does in the wrong units."""
    far = [
        f"{_state_name(meta, at)} is {value:.4g} (trained on {low:.4g} to {high:.4g})"
        for at, (value, low, high) in enumerate(zip(values.tolist(), meta.state_min, meta.state_max, strict=False))
        if high > low and not low - (high - low) / 2 <= value <= high + (high - low) / 2
    ]
    units = f" ({meta.units})" if meta.units else ""
    if far:
        return f"state is far outside the training range: {listing(far)}; check units{units} and calibration"
    # Radians are small degrees, so they are rarely out of range: they show as a whole arm near zero.
    wide = [
        (abs(value), low, high)
        for value, low, high in zip(values.tolist(), meta.state_min, meta.state_max, strict=False)
        if high - low > 30
    ]
    outside = any(not low <= 0 <= high and min(abs(low), abs(high)) > 2 * np.pi for _, low, high in wide)
    if outside and len(wide) > 1 and all(size <= 2 * np.pi for size, _, _ in wide):
        return f"state is outside the training range and looks like radians; check units{units}"
    return None


def _positions(meta: Meta, names: Sequence[str]) -> list[int]:
    if not meta.state_names:
        raise BusError(
            "bad_input",
            "the state is named and the policy does not name its own: give the node --set joints=a,b,... "
            "(or state_names=, if they differ), or send a vector in the policy's order",
        )
    position = {short_joint_name(name): at for at, name in enumerate(names)}
    if len(position) != len(names):
        raise BusError("bad_input", f"the state names a joint twice, with and without .pos: {listing(names)}")
    if absent := [name for name in meta.state_names if short_joint_name(name) not in position]:
        raise BusError(
            "bad_input",
            f"the state lacks {listing(absent)}: the policy wants {listing(meta.state_names)} and the robot "
            f"has {listing(names)}",
        )
    return [position[short_joint_name(name)] for name in meta.state_names]


def _state_name(meta: Meta, at: int) -> str:
    return meta.state_names[at] if at < len(meta.state_names) else f"value {at}"
