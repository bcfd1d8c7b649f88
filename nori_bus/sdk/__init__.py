"""What plug-ins need beyond `nori_bus` itself. Each name here is promised for good: see docs/sdk.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nori_bus.client.waiting import wait_aloud as wait_aloud
    from nori_bus.errors import Code as Code
    from nori_bus.errors import listing as listing
    from nori_bus.errors import needs_extra as needs_extra
    from nori_bus.errors import suggestion as suggestion
    from nori_bus.files.document import YamlProblem as YamlProblem
    from nori_bus.files.document import YamlValue as YamlValue
    from nori_bus.files.document import read_yaml as read_yaml
    from nori_bus.files.text import read_json as read_json
    from nori_bus.files.text import read_text as read_text
    from nori_bus.policy.loading import build_adapter as build_adapter
    from nori_bus.policy.outputs import named_error as named_error
    from nori_bus.policy.runner import Runner as Runner
    from nori_bus.policy.settings import convert_setting as convert_setting
    from nori_bus.process.flags import PATH as PATH
    from nori_bus.process.flags import SECONDS as SECONDS
    from nori_bus.process.flags import model_options as model_options
    from nori_bus.process.flags import pairs as pairs
    from nori_bus.process.signals import until_interrupted as until_interrupted
    from nori_bus.process.terminal import Progress as Progress
    from nori_bus.process.throttle import Throttle as Throttle
    from nori_bus.recording.flags import footage_options as footage_options
    from nori_bus.recording.reader import Span as Span
    from nori_bus.replay.sources import Case as Case
    from nori_bus.replay.sources import ReplaySource as ReplaySource
    from nori_bus.replay.sources import Selection as Selection
    from nori_bus.sdk._node import ChildNode as ChildNode
    from nori_bus.sdk._sockets import ZmqDialler as ZmqDialler
    from nori_bus.sdk._sockets import ZmqListener as ZmqListener
    from nori_bus.wire.actions import ActionSpace as ActionSpace
    from nori_bus.wire.addresses import Address as Address
    from nori_bus.wire.addresses import is_loopback as is_loopback
    from nori_bus.wire.arrays import Floats as Floats
    from nori_bus.wire.arrays import array_from_bytes as array_from_bytes
    from nori_bus.wire.arrays import as_floats as as_floats
    from nori_bus.wire.cautions import check_positions as check_positions
    from nori_bus.wire.images import Pixels as Pixels
    from nori_bus.wire.matching import check_camera_map as check_camera_map
    from nori_bus.wire.matching import order_state as order_state
    from nori_bus.wire.matching import short_camera_name as short_camera_name
    from nori_bus.wire.matching import short_joint_name as short_joint_name
    from nori_bus.wire.pictures import decode_picture as decode_picture
    from nori_bus.wire.rotations import convert_rotation as convert_rotation
    from nori_bus.wire.topics import check_name as check_name

# Imported on first use, so that a plug-in's `--help` loads neither numpy nor ZeroMQ.
_HOMES = {
    "client.waiting": ["wait_aloud"],
    "errors": ["Code", "listing", "needs_extra", "suggestion"],
    "files.document": ["YamlProblem", "YamlValue", "read_yaml"],
    "files.text": ["read_json", "read_text"],
    "policy.loading": ["build_adapter"],
    "policy.outputs": ["named_error"],
    "policy.runner": ["Runner"],
    "policy.settings": ["convert_setting"],
    "process.flags": ["PATH", "SECONDS", "model_options", "pairs"],
    "process.signals": ["until_interrupted"],
    "process.terminal": ["Progress"],
    "process.throttle": ["Throttle"],
    "recording.flags": ["footage_options"],
    "recording.reader": ["Span"],
    "replay.sources": ["Case", "ReplaySource", "Selection"],
    "sdk._node": ["ChildNode"],
    "sdk._sockets": ["ZmqDialler", "ZmqListener"],
    "wire.actions": ["ActionSpace"],
    "wire.addresses": ["Address", "is_loopback"],
    "wire.arrays": ["Floats", "array_from_bytes", "as_floats"],
    "wire.cautions": ["check_positions"],
    "wire.images": ["Pixels"],
    "wire.matching": ["check_camera_map", "order_state", "short_camera_name", "short_joint_name"],
    "wire.pictures": ["decode_picture"],
    "wire.rotations": ["convert_rotation"],
    "wire.topics": ["check_name"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"nori_bus.{home}"), name)
    raise AttributeError(f"module 'nori_bus.sdk' has no attribute {name!r}")
