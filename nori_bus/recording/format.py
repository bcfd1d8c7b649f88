"""Version 1 of the format: bus messages to MCAP packets and back. docs/recording.md is the specification.

Here a message's `captured_s` is Unix time. A call's current images and depths are stored once, on topics of their own
just before it, so that viewers draw what the model saw.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from nori_bus.errors import BusError
from nori_bus.recording import schemas
from nori_bus.recording.container import Channel, Packet, Schema
from nori_bus.wire import codec, topics
from nori_bus.wire.arrays import as_floats
from nori_bus.wire.depth import Depth
from nori_bus.wire.images import Image
from nori_bus.wire.limits import MAX_IMAGES
from nori_bus.wire.messages import CallRecord, Message, State

VERSION = 1
PROFILE_PREFIX = "x-nori-bus/"
PROFILE = f"{PROFILE_PREFIX}{VERSION}"
METADATA_NAME = "nori-bus"
IMPORTED_NOTE = "imported from"  # in that record
DROPS_TOPIC = ".recorder/dropped"  # no robot's name starts with a dot

Content = Literal["image", "depth", "state", "data", "call", "call_image", "call_depth"]

_MAX_JSON_BYTES = 2**14
_JSON = msgspec.json.Encoder(enc_hook=lambda value: value.tolist() if value.size < _MAX_JSON_BYTES else "...")


class Decoded(NamedTuple):
    message: Message
    lacks_images: bool = False  # a call whose images were not stored


def content_of(packet: Packet) -> str:
    return dict(packet.channel.metadata).get("content", "")


def is_call(packet: Packet) -> bool:
    """A call, or one of its images."""
    return content_of(packet) in ("call", "call_image", "call_depth")


def is_on(packet: Packet, patterns: Iterable[str]) -> bool:
    """Whether it is a robot's, and its topic matches. A call's images go with the call."""
    topic = packet.channel.topic
    return topic != DROPS_TOPIC and topics.matches(
        f"{topics.robot_of(topic)}/calls" if is_call(packet) else topic, patterns
    )


def encode(message: Message, *, with_images: bool = True, as_joints: bool | None = None) -> list[Packet]:
    """`as_joints` chooses the schema of data. Either holds any data exactly, so a topic can keep to one."""
    if message.call:
        return _encode_call(message, message.call, with_images)
    if message.image:
        return [_packet(message, "image", _image(message.image))] if with_images else []
    if message.depth:
        return [_packet(message, "depth", _depth(message.depth))] if with_images else []
    if state := message.state:
        return [_packet(message, "state", _joints(state.names or [""] * len(state.values), state.values.tolist()))]
    if is_joint_map(message.data) if as_joints is None else as_joints:
        return [_data_as_joints(message)]
    return [_packet(message, "data", schemas.Data(json=_json(message.data), wire=_wire(message)))]


def is_joint_map(data: object) -> bool:
    return isinstance(data, dict) and 0 < len(data) == len(_numbers(data))


class Decoder:
    """Takes the packets of one file, in order."""

    def __init__(self) -> None:
        self._call_images: dict[tuple[str, int], Packet] = {}

    def decode(self, packet: Packet) -> Decoded | None:
        """None for a packet that is no message by itself. Raises BusError for one that cannot be read."""
        try:
            return self._decode(packet)
        except (schemas.DecodeError, ValueError) as error:
            raise BusError("bad_input", f"a message cannot be decoded: {error}") from None

    def _decode(self, packet: Packet) -> Decoded | None:
        topic, _, schema, metadata = packet.channel
        sender = dict(metadata).get("sender", "")
        message = Message(topic=topic, sender=sender, seq=packet.sequence, captured_s=packet.time_ns / 1e9)
        match content_of(packet), schema and schema.name:
            case "image", _:
                message.image = read_image(packet)
            case "depth", _:
                message.depth = _read_depth(packet)
            case "state", "foxglove.JointStates":
                names, values = _read_joints(packet)
                message.state = State(values=as_floats(values, "state"), names=tuple(names) if any(names) else None)
            case "data", "foxglove.JointStates":
                exact = schemas.Exact.FromString(packet.data)
                message.data = _read_wire(exact).data if exact.wire else dict(zip(*_read_joints(packet), strict=True))
            case "data", "nori_bus.Data":
                message.data = _read_wire(schemas.Data.FromString(packet.data)).data
            case "call", "nori_bus.Call":
                return self._decode_call(message, packet)
            case "call_image" | "call_depth", _:
                self._call_images[topic, packet.sequence] = packet
                if len(self._call_images) > MAX_IMAGES:
                    del self._call_images[next(iter(self._call_images))]
                return None
            case _:
                return None  # from another tool, or a later writer of this version
        return Decoded(message)

    def _decode_call(self, message: Message, packet: Packet) -> Decoded:
        stored = schemas.Call.FromString(packet.data)
        message.call = _read_wire(stored).call
        if message.call is None:
            raise ValueError("it holds no call")
        held, self._call_images = self._call_images, {}
        keys = {camera: (f"{message.topic}/{camera}", packet.sequence) for camera in stored.cameras}
        depth_keys = {camera: (f"{message.topic}/depth/{camera}", packet.sequence) for camera in stored.depths}
        if not all(key in held for key in (*keys.values(), *depth_keys.values())):
            return Decoded(message, lacks_images=True)
        if images := {camera: read_image(held[key]) for camera, key in keys.items()}:
            message.call.request.images = list(images.values()) if stored.by_position else images
        if depth_keys:
            message.call.request.depths = {camera: _read_depth(held[key]) for camera, key in depth_keys.items()}
        return Decoded(message)


def _numbers(data: object) -> dict[str, int | float]:
    entries = data.items() if isinstance(data, dict) else ()
    return {name: value for name, value in entries if type(name) is str and type(value) in (int, float)}


def _data_as_joints(message: Message) -> Packet:
    numbers = _numbers(message.data)
    packet = _packet(message, "data", _joints(numbers, map(float, numbers.values())))
    if is_joint_map(message.data) and all(type(value) is float for value in numbers.values()):
        return packet
    return packet._replace(data=packet.data + schemas.Exact(wire=_wire(message)).SerializeToString())


def _encode_call(message: Message, record: CallRecord, with_images: bool) -> list[Packet]:
    request, outcome = record.request, record.chunk or record.result
    given = request.images or {}
    images = given if isinstance(given, dict) else {str(at): image for at, image in enumerate(given)}
    past = request.past if with_images else [replace(step, images=None, depths=None) for step in request.past]
    depths = request.depths or {}
    bare = replace(request, images=None if images else request.images, depths=None, past=past)
    stored = schemas.Call(
        json=_json(_overview(record)),
        wire=_wire(replace(message, call=replace(record, request=bare))),
        cameras=list(images),
        depths=list(depths),
        by_position=isinstance(given, list),
        instruction=request.instruction,
        queue_ms=outcome and outcome.timing.queue_ms,
        compute_ms=outcome and outcome.timing.compute_ms,
        first_action=record.chunk and record.chunk.actions[0].tolist(),
    )
    shown = [
        _packet(replace(message, topic=f"{message.topic}/{camera}"), "call_image", _image(image))
        for camera, image in (images.items() if with_images else ())
    ]
    shown += [
        _packet(replace(message, topic=f"{message.topic}/depth/{camera}"), "call_depth", _depth(depth))
        for camera, depth in (depths.items() if with_images else ())
    ]
    return [*shown, _packet(message, "call", stored)]


def _overview(record: CallRecord) -> dict[str, Any]:
    request, outcome = record.request, record.chunk or record.result
    return {
        "ability": request.ability,
        "key": record.key,
        "session": request.session,
        "seed": request.seed,
        "state": request.state and request.state.values,
        "checkpoint": record.checkpoint,
        "runtime": outcome and outcome.meta.runtime,
        "error": record.error and {"code": record.error.code, "message": record.error.message},
    }


def _packet(message: Message, content: Content, body: Any) -> Packet:
    time_ns = round(message.captured_s * 1e6) * 1000  # a float holds Unix time to under a microsecond
    if "timestamp" in body.DESCRIPTOR.fields_by_name:
        body.timestamp.seconds, body.timestamp.nanos = divmod(time_ns, 10**9)
    metadata = (("content", content), ("sender", message.sender))
    channel = Channel(message.topic, "protobuf", _schema(body.DESCRIPTOR), metadata)
    return Packet(channel, message.seq % 2**32, time_ns, body.SerializeToString())


@cache
def _schema(descriptor: Any) -> Schema:
    return Schema(descriptor.full_name, "protobuf", schemas.describe(descriptor.file))


def _image(image: Image) -> schemas.CompressedImage | schemas.RawImage:
    data = bytes(image.data)
    if image.encoding == "jpeg":
        return schemas.CompressedImage(format="jpeg", data=data)
    return schemas.RawImage(encoding="rgb8", width=image.width, height=image.height, step=image.width * 3, data=data)


def read_image(packet: Packet) -> Image:
    if packet.channel.schema and packet.channel.schema.name == "foxglove.RawImage":
        raw = schemas.RawImage.FromString(packet.data)
        return Image("raw", raw.height, raw.width, raw.data)
    return Image.of(schemas.CompressedImage.FromString(packet.data).data)


def _depth(depth: Depth) -> schemas.CompressedImage | schemas.RawImage:
    data = bytes(depth.data)
    if depth.encoding == "png":
        return schemas.CompressedImage(format="png", data=data)
    return schemas.RawImage(encoding="16UC1", width=depth.width, height=depth.height, step=depth.width * 2, data=data)


def _read_depth(packet: Packet) -> Depth:
    if packet.channel.schema and packet.channel.schema.name == "foxglove.RawImage":
        raw = schemas.RawImage.FromString(packet.data)
        return Depth("raw", raw.height, raw.width, raw.data)
    return Depth.of(schemas.CompressedImage.FromString(packet.data).data)


def _joints(names: Any, values: Any) -> schemas.JointStates:
    body = schemas.JointStates()
    for name, value in zip(names, values, strict=True):
        body.joints.add(name=name, position=value)
    return body


def _read_joints(packet: Packet) -> tuple[list[str], list[float]]:
    joints = schemas.JointStates.FromString(packet.data).joints
    return [joint.name for joint in joints], [joint.position for joint in joints]


def _wire(message: Message) -> list[bytes]:
    return [bytes(frame) for frame in codec.encode(replace(message, offset_s=None, ack=False))]


def _read_wire(stored: Any) -> Message:
    if not stored.wire or not isinstance(message := codec.decode_at_client(list(stored.wire)), Message):
        raise ValueError("it holds no topic message")
    return message


def _json(data: object) -> str:
    """For people at a viewer. It is never read back, so what JSON cannot hold is left out."""
    try:
        text = _JSON.encode(data)
    except (TypeError, ValueError, AttributeError, RecursionError):
        return ""
    return text.decode() if len(text) <= _MAX_JSON_BYTES else ""
