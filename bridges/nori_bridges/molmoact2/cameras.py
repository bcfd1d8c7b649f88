"""Which of a request's images feeds which of the policy's cameras. An image `top_cam` is called `top` here."""

from collections.abc import Collection, Mapping

from nori_bus import BusError, Meta
from nori_bus.sdk import check_camera_map, listing, short_camera_name
from nori_foreign.robots import PRESETS

SUFFIX = "_cam"

_DROID, _ALOHA = (list(PRESETS[name].cameras.values()) for name in ("droid", "aloha"))
# Each robot's images in the order that Ai2's server feeds them, with what policies call a camera in that place.
_ROBOTS = (
    {"external": (*_DROID[0], "exterior_image_1_left"), "wrist": (*_DROID[1], "wrist_image_left")},
    dict(zip(("top", "left", "right"), _ALOHA, strict=True)),
)


def match(meta: Meta, sent: Collection[str], flags: Mapping[str, str]) -> dict[str, str] | list[str]:
    """The policy's camera -> its image. For a policy that names no cameras, the images in the order to feed them."""
    check_camera_map(meta, flags, "bad_setting")
    robot = next((robot for robot in _ROBOTS if robot.keys() == set(sent)), {})
    if not meta.cameras:
        if meta.max_images and not robot:
            wanted = " or ".join(map(_fields, _ROBOTS))
            raise BusError("bad_input", f"the request needs the images {wanted}; it has {_fields(sent)}")
        return list(robot) if meta.max_images else []
    mapped = {short_camera_name(camera): key.removesuffix(SUFFIX) for camera, key in flags.items()}
    fed, absent = {}, []
    for camera in meta.cameras:
        name = short_camera_name(camera)
        alike = (image for image, names in robot.items() if name in names)
        image = mapped.get(name) or next(alike, name.removesuffix(SUFFIX))
        if image in sent:
            fed[camera] = image
        else:
            absent.append(name)
    # A checkpoint may list more cameras than Ai2's server feeds it, as DROID's second exterior one.
    feeds_as_ai2 = robot and set(fed.values()) == robot.keys() and not mapped.keys() & set(absent)
    if absent and not (feeds_as_ai2 and len(fed) >= (meta.min_images or 0)):
        raise BusError(
            "bad_input",
            f"no image feeds camera {listing(absent)}: the request has {_fields(sent)}; to map one, give the "
            "bridge --camera POLICY_NAME=KEY",
        )
    return fed


def _fields(images: Collection[str]) -> str:
    return listing(image + SUFFIX for image in images)
