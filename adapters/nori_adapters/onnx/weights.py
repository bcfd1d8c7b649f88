"""The files of weights that a graph keeps beside it. Read with protobuf, which ONNX Runtime already needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nori_bus.sdk import needs_extra

with needs_extra("onnx"):
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

# The part of onnx.proto that leads to a tensor's `external_data`: each message's fields, by number.
_SCHEMA = {
    "Model": {7: "Graph", 25: "Function"},
    "Function": {7: "Node", 11: "Attribute"},
    "Graph": {1: "Node", 5: "Tensor", 15: "Sparse"},
    "Node": {5: "Attribute"},
    "Attribute": {5: "Tensor", 6: "Graph", 10: "Tensor", 11: "Graph", 22: "Sparse", 23: "Sparse"},
    "Sparse": {1: "Tensor", 2: "Tensor"},
    "Tensor": {13: "Entry"},
}


def external_files(graph: Path) -> list[Path]:
    try:
        names = set(_locations(_model_class().FromString(graph.read_bytes())))
    except message.DecodeError:  # ONNX Runtime's own .ort format, which holds its weights
        return []
    return [graph.parent / name for name in sorted(names) if (graph.parent / name).is_file()]


def _locations(part: Any) -> Iterator[str]:
    if part.DESCRIPTOR.name != "Entry":
        yield from (name for _, children in part.ListFields() for child in children for name in _locations(child))
    elif part.key == "location":
        yield part.value


def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="onnx.proto")
    entry = file.message_type.add(name="Entry")
    for number, name in enumerate(("key", "value"), 1):
        entry.field.add(name=name, number=number, type="TYPE_STRING", label="LABEL_OPTIONAL")
    for name, fields in _SCHEMA.items():
        kind = file.message_type.add(name=name)
        for number, inner in fields.items():
            kind.field.add(name=f"field{number}", number=number, type_name=f".{inner}", label="LABEL_REPEATED")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
