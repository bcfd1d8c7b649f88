"""Depth into a real graph, whose output shows exactly what it was fed."""

import json

import numpy as np
import pytest
from onnx import TensorProto

from tests.adapters.onnx.test_onnx import load, write_model
from tests.support.bus import refused, rough_depth, solid
from tests.support.docs import documented_block
from tests.support.recordings import run

DEPTH = rough_depth(0, 4, 6)


def served(rig, path):
    return rig.client(rig.node("onnx", model=str(path)))


@pytest.mark.parametrize(
    ("kind", "shape", "layout", "unit"),
    [
        (TensorProto.UINT16, [4, 6], "hw", "mm"),
        (TensorProto.FLOAT, ["batch", "h", "w", 1], "hwc", "mm"),
        (TensorProto.FLOAT, [1, 1, 4, 6], "chw", "m"),
    ],
)
def test_the_graph_gets_depth_in_its_unit_beside_colour(rig, tmp_path, kind, shape, layout, unit):
    inputs = {"d": (kind, shape), "x": (TensorProto.UINT8, [1, 1, 3])}
    depths = {"wrist": {"input": "d", "layout": layout, "unit": unit}}
    cameras = {"wrist": {"input": "x", "layout": "hwc"}}
    bus = served(rig, write_model(tmp_path, inputs, out_shape=(1, -1, 1), depths=depths, cameras=cameras))
    bus.publish_depth("wrist", DEPTH)
    bus.publish_image("wrist", solid((1, 2, 3), 1, 1), encoding="raw")
    expected = [*np.float32(DEPTH / (1000 if unit == "m" else 1)).flat, 1, 2, 3]
    np.testing.assert_array_equal(bus.act().actions.ravel(), expected)


def test_a_resize_invents_no_distance_and_is_never_implied(rig, tmp_path):
    (depths,) = json.loads("{" + documented_block("depth.md", '"depths"') + "}").values()
    inputs = {depths["wrist"]["input"]: (TensorProto.FLOAT, [1, 1, 2, 3])}
    with refused("bad_input", "the depth of camera wrist is 6x4", "resize"):
        served(rig, write_model(tmp_path / "a", inputs, depths=depths)).act(depths={"wrist": DEPTH})
    assert "wrist (3x2)" in run("inspect", "--kind", "onnx", tmp_path / "a").stdout
    depths["wrist"]["resize"] = [2, 3]
    chunk = served(rig, write_model(tmp_path / "b", inputs, depths=depths)).act(depths={"wrist": DEPTH})
    np.testing.assert_array_equal(chunk.actions, np.float32(DEPTH[1::2, 1::2] / 1000))


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        (TensorProto.FLOAT, {"layout": "chw"}, "unit"),
        (TensorProto.FLOAT, {"layout": "hwc", "unit": "m"}, "not one channel"),
        (TensorProto.FLOAT, {"layout": "chw", "unit": "m", "range": [0, 1]}, "no field range"),
        (TensorProto.UINT16, {"layout": "chw", "unit": "m"}, "must be mm"),
        (TensorProto.UINT8, {"layout": "chw", "unit": "mm"}, "uint8"),
    ],
)
def test_a_manifest_that_would_misread_depth_is_refused(tmp_path, kind, fields, words):
    with refused("load_failed", words):
        load(write_model(tmp_path, {"d": (kind, [1, 1, 4, 6])}, depths={"wrist": {"input": "d", **fields}}))
