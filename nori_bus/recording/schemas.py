"""The Protobuf types in a recording: Foxglove's where one fits, and our own. Field numbers never change."""

from typing import Any

from nori_bus.errors import needs_extra

with needs_extra("record"):
    from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
    from foxglove_schemas_protobuf.JointStates_pb2 import JointStates
    from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
    from google.protobuf import descriptor_pool, message_factory
    from google.protobuf.descriptor import FileDescriptor
    from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
    from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
    from google.protobuf.message import DecodeError

__all__ = ["Call", "CompressedImage", "Data", "DecodeError", "Exact", "JointStates", "RawImage", "describe"]


def _define(name: str, fields: list[Field]) -> Any:
    """Built here, so that no generated code ties us to one version of Protobuf."""
    file = FileDescriptorProto(name=f"nori_bus/{name}.proto", package="nori_bus", syntax="proto3")
    file.message_type.add(name=name, field=fields)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"nori_bus.{name}"))


Data = _define(
    "Data",
    [
        Field(number=1, name="json", type=Field.TYPE_STRING),
        Field(number=2, name="wire", type=Field.TYPE_BYTES, label=Field.LABEL_REPEATED),
    ],
)

# Follows a JointStates that does not hold all of its data. To a viewer, it is one unknown field more.
Exact = _define("Exact", [Field(number=1000, name="wire", type=Field.TYPE_BYTES, label=Field.LABEL_REPEATED)])

Call = _define(
    "Call",
    [
        Field(number=1, name="json", type=Field.TYPE_STRING),
        Field(number=2, name="wire", type=Field.TYPE_BYTES, label=Field.LABEL_REPEATED),
        Field(number=3, name="cameras", type=Field.TYPE_STRING, label=Field.LABEL_REPEATED),
        Field(number=4, name="by_position", type=Field.TYPE_BOOL),
        Field(number=5, name="instruction", type=Field.TYPE_STRING),
        Field(number=6, name="queue_ms", type=Field.TYPE_DOUBLE),
        Field(number=7, name="compute_ms", type=Field.TYPE_DOUBLE),
        Field(number=8, name="first_action", type=Field.TYPE_FLOAT, label=Field.LABEL_REPEATED),
        Field(number=9, name="depths", type=Field.TYPE_STRING, label=Field.LABEL_REPEATED),
    ],
)


def describe(file: FileDescriptor) -> bytes:
    """What MCAP stores as a Protobuf schema: the file, after all that it imports."""
    files = FileDescriptorSet()
    for needed in dict.fromkeys(_with_imports(file)):
        needed.CopyToProto(files.file.add())
    return files.SerializeToString()


def _with_imports(file: FileDescriptor) -> list[FileDescriptor]:
    return [*(needed for imported in file.dependencies for needed in _with_imports(imported)), file]
