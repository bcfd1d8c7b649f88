"""Real ONNX graphs whose output shows exactly what they were fed."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from nori_adapters.onnx.weights import external_files
from nori_bus import BusError, Image
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.wire.messages import Call, State
from tests.support.docs import documented_block

FLOAT, UINT8 = TensorProto.FLOAT, TensorProto.UINT8
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
HWC = {"input": "x", "layout": "hwc"}
CHW = {"input": "x", "layout": "chw", "range": [0, 1]}
STATE = {"x": (FLOAT, ["batch", 3])}

# A manifest as users store it, with every field of version 1.
VERSION_1 = """{
  "version": 1, "actions": "y", "state": "joints", "noise": "z",
  "cameras": {
    "wrist": {"input": "a", "layout": "hwc"},
    "top": {"input": "b", "layout": "chw", "range": [0, 1], "mean": [0, 0, 0], "std": [1, 1, 1],
            "resize": [4, 6]}
  },
  "chunk_hz": 30, "joints": ["pan", "lift", "grip"], "state_names": ["grip", "lift", "pan"],
  "units": "degrees", "state_min": [0, 0, 0], "state_max": [9, 9, 9]
}
"""


def write_model(folder, inputs, gain=1.0, out_shape=(1, -1, 3), external=False, **manifest):
    """The graph flattens its inputs, joins them, multiplies by `gain` and gives rows of three."""
    nodes = []
    for name in inputs:
        nodes.append(helper.make_node("Cast", [name], [f"{name}_float"], to=FLOAT))
        nodes.append(helper.make_node("Flatten", [f"{name}_float"], [f"{name}_flat"], axis=0))
    nodes += [
        helper.make_node("Concat", [f"{name}_flat" for name in inputs], ["joined"], axis=1),
        helper.make_node("Mul", ["joined", "gain"], ["scaled"]),
        helper.make_node("Constant", [], ["shape"], value_ints=out_shape),
        helper.make_node("Reshape", ["scaled", "shape"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "echo",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [helper.make_tensor_value_info("y", FLOAT, None)],
        [numpy_helper.from_array(np.float32([gain]), "gain")],
    )
    folder.mkdir(exist_ok=True)
    path = folder / "policy.onnx"
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=external, location="weights.data", size_threshold=0)
    path.with_suffix(".json").write_text(json.dumps({"version": 1, "actions": "y", **manifest}))
    return path


def load(path, **settings):
    return build_adapter("onnx", {"model": str(path), **settings})


def act(adapter, state=None, seed=0, **images):
    runner = Runner(adapter)
    runner.warm_up()
    call = Call(
        timeout_s=5,
        seed=seed,
        images={name: Image.of(pixels, "raw") for name, pixels in images.items()},
        state=state and State(values=np.float32(state)),
    )
    return runner.run(runner.arrange(call), {}).actions


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_manifest_gives_the_meta_and_routes_each_input(tmp_path, encoding):
    inputs = {"a": (UINT8, [1, 4, 6, 3]), "b": (FLOAT, [1, 3, 4, 6]), "joints": STATE["x"], "z": STATE["x"]}
    path = write_model(tmp_path, inputs)
    path.with_suffix(".json").write_bytes(VERSION_1.replace("\n", "\r\n").encode(encoding))
    adapter = load(tmp_path)

    meta = adapter.meta
    assert (meta.kind, meta.horizon, meta.dof, meta.chunk_hz, meta.units) == ("onnx", 50, 3, 30, "degrees")
    assert (meta.joints, meta.state_names) == (("pan", "lift", "grip"), ("grip", "lift", "pan"))
    assert (meta.cameras, meta.image_sizes) == (("wrist", "top"), {"wrist": (4, 6), "top": (4, 6)})
    assert (meta.state_max, meta.runtime["device"]) == ((9, 9, 9), "cpu")
    rows = act(adapter, [1, 2, 3], top=np.full((8, 8, 3), 255, np.uint8), wrist=PIXELS)
    assert rows[:49].tolist() == [*PIXELS.reshape(-1, 3).tolist(), *[[1, 1, 1]] * 24, [1, 2, 3]]


@pytest.mark.parametrize(
    ("kind", "camera", "expected"),
    [
        ((UINT8, ["batch", 4, 6, 3]), HWC, PIXELS),
        ((UINT8, [4, 6, 3]), HWC, PIXELS),
        ((FLOAT, [1, 3, 4, 6]), CHW, PIXELS.transpose(2, 0, 1) / 255),
        ((TensorProto.DOUBLE, [1, 4, 6, 3]), {**HWC, "range": [-1, 1]}, PIXELS / 127.5 - 1),
        (
            (FLOAT, [1, 3, 4, 6]),
            {**CHW, "mean": [0.1, 0.2, 0.3], "std": [1, 2, 4]},
            ((PIXELS / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]).transpose(2, 0, 1),
        ),
        ((UINT8, ["batch", "height", "width", 3]), HWC, PIXELS),
    ],
)
def test_pixels_reach_the_graph_as_the_manifest_says(tmp_path, kind, camera, expected):
    adapter = load(write_model(tmp_path, {"x": kind}, cameras={"top": camera}))
    assert adapter.meta.state_dim == 0
    np.testing.assert_allclose(act(adapter, top=PIXELS).ravel(), expected.ravel(), atol=1e-6)


def test_another_image_size_is_refused_by_name(tmp_path):
    adapter = load(write_model(tmp_path, {"x": (UINT8, [1, 6, 4, 3])}, cameras={"top": HWC}))
    with pytest.raises(BusError, match=r"camera top is 6x4, and the model takes 4x6.*resize") as refusal:
        act(adapter, top=PIXELS)
    assert refusal.value.code == "bad_input"


@pytest.mark.parametrize("out_shape", [(1, 1, 3), (1, 3), (3,)])
def test_a_policy_needs_no_camera_and_may_give_one_row(tmp_path, out_shape):
    adapter = load(write_model(tmp_path, STATE, gain=2, out_shape=out_shape, state="x"))
    assert (adapter.meta.cameras, adapter.meta.horizon) == ((), 1)
    assert act(adapter, [1, 2, 3]).tolist() == [[2, 4, 6]]


@pytest.mark.parametrize("shape", [["batch", 5, 3], [1, 5, 3], [5, 3]])
def test_noise_follows_the_seed(tmp_path, shape):
    adapter = load(write_model(tmp_path, {"x": (FLOAT, shape)}, noise="x"))
    assert act(adapter, seed=1).shape == (5, 3)
    assert act(adapter, seed=1).tolist() == act(adapter, seed=1).tolist() != act(adapter, seed=2).tolist()


@pytest.mark.parametrize("external", [False, True])
def test_identity_follows_weights_and_manifest_but_not_the_path(tmp_path, external):
    def identity(name, **changes):
        return load(write_model(tmp_path / name, STATE, external=external, state="x", **changes)).meta.checkpoint

    assert identity("one") == load(shutil.copytree(tmp_path / "one", tmp_path / "copy")).meta.checkpoint
    assert len({identity("two"), identity("weights", gain=2), identity("units", units="radians")}) == 3
    kinds = {"*": "delta", "0": "absolute"}
    assert identity("kinds", action_kinds=kinds) == identity("turned", action_kinds=dict(reversed(kinds.items())))


def test_weight_files_are_found_in_subgraphs_and_never_in_text(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]> g (bool c) => (float[1] y) {
        y = If(c) <then_branch = a () => (float[1] t) { t = Constant<value = float[1] {1}>() },
                   else_branch = b () => (float[1] e) { e = Constant<value = float[1] {2}>() }> }""")
    constant = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    constant.external_data.add(key="location", value="inner.data")
    model.doc_string = "\n\x08location\x12\x05decoy"
    (tmp_path / "policy.onnx").write_bytes(model.SerializeToString())
    for name in ("inner.data", "decoy"):
        (tmp_path / name).touch()
    assert external_files(tmp_path / "policy.onnx") == [tmp_path / "inner.data"]


@pytest.mark.parametrize(
    ("inputs", "manifest", "named"),
    [
        (STATE, {"state": "xx"}, "no input xx; did you mean x"),
        (STATE, {}, "nothing feeds input x"),
        (STATE, {"state": "x", "noise": "x"}, "x is fed twice"),
        (STATE, {"state": "x", "actions": "out"}, "no output out"),
        (STATE, {"state": "x", "version": 2}, '"version": 1'),
        (STATE, {"state": "x", "chunk_Hz": 3}, "no field chunk_Hz; did you mean chunk_hz"),
        (STATE, {"state": "x", "joints": ["a", "b"]}, "2 joints are named"),
        (STATE, {"state": "x", "out_shape": (1, 1, 1, 3)}, r"output y is float32 of shape \(1, 1, 1, 3\)"),
        ({"x": (FLOAT, [8, 3])}, {"state": "x"}, r"input x has shape \[8, 3\]"),
        ({"x": (FLOAT, [1, "width"])}, {"state": "x"}, "list state_names"),
        ({"x": (FLOAT, [1, "rows", 3])}, {"noise": "x"}, "only the batch axis"),
        ({"x": (TensorProto.INT64, [1, 3])}, {"state": "x"}, "int64"),
        ({"x": (FLOAT, [1, 4, 6, 3])}, {"cameras": {"top": CHW}}, "camera top.*not RGB in layout chw"),
        ({"x": (FLOAT, [1, 4, 6, 3])}, {"cameras": {"top": HWC}}, "camera top.*give its pixels' range"),
        ({"x": (UINT8, [1, 3, 4, 6])}, {"cameras": {"top": CHW}}, "camera top.*do not apply"),
        ({"x": (UINT8, [1, 4, 6, 3])}, {"cameras": {"top": {**HWC, "resize": [6, 4]}}}, "resize is"),
        ({"x": (UINT8, [1, 4, 6, 3])}, {"cameras": {"top": {**HWC, "bgr": True}}}, "no field bgr"),
        ({"x": (FLOAT, [1, 3, 4, 6])}, {"cameras": {"top": {**CHW, "std": [1, 0, 1]}}}, "camera top.*std"),
        ({"x": (FLOAT, [1, 3, 4, 6])}, {"cameras": {"top": {**CHW, "mean": [0, 0, np.nan]}}}, "camera top.*mean"),
        (STATE, {"state": "x", "joints": ["a", "b", "c"], "state_min": [0, "1,5", 0]}, "state_min of b is '1,5'"),
    ],
)
def test_a_mismatch_is_refused_by_name(tmp_path, inputs, manifest, named):
    with pytest.raises(BusError, match=named):
        load(write_model(tmp_path, inputs, **manifest))


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("policy.json", None, "policy.json: No such file"),
        ("policy.json", b"{", "policy.json: Expecting"),
        ("policy.json", b"[" * 100_000, "policy.json"),
        ("policy.json", b" " * 1_000_001, "over 1000000 bytes"),
        ("policy.json", b'{"version": 1, "version": 1}', "version appears twice"),
        ("policy.onnx", b"version https://git-lfs", "cannot load .*policy.onnx"),
        ("policy.onnx", b"", "cannot load .*policy.onnx"),
        ("policy.onnx", None, "found: none"),
        ("other.ONNX", b"", "found: other.ONNX, policy.onnx"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_folder_is_a_load_error(tmp_path, name, content, named):
    write_model(tmp_path, STATE, state="x")
    if content is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(BusError, match=named) as refusal:
        load(tmp_path)
    assert refusal.value.code == "load_failed"


def test_what_macos_leaves_beside_a_graph_is_no_second_graph(tmp_path):
    write_model(tmp_path, STATE, state="x")
    (tmp_path / "._policy.onnx").write_bytes(b"\0\5\x16\7")
    assert load(tmp_path).meta.dof == 3


def test_providers_and_threads_are_settings(tmp_path):
    path = write_model(tmp_path, STATE, state="x")
    for name in ("cpu", "CPUExecutionProvider"):
        assert act(load(path, providers=name, threads="1"), [1, 2, 3]).tolist() == [[1, 2, 3]]
    with pytest.raises(BusError, match=r"no provider abacus; it has .*cpu"):
        load(path, providers="abacus,cpu")
    with pytest.raises(BusError, match="threads is -1"):
        load(path, threads="-1")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_that_does_not_start_is_never_passed_over_in_silence(tmp_path, monkeypatch, caplog):
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]  # as the GPU build lists them, with or without CUDA
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: listed)
    path = write_model(tmp_path, STATE, state="x")
    assert "fallback" not in load(path, providers="cpu").meta.runtime
    assert not caplog.text
    assert load(path).meta.runtime.items() >= {"device": "cpu", "fallback": "cuda did not start"}.items()
    assert "running on the CPU: provider cuda did not start" in caplog.text
    with pytest.raises(BusError, match=r"cuda did not start.*providers=cpu"):
        load(path, providers="cuda,cpu")


def test_the_documented_manifest(tmp_path):
    path = write_model(tmp_path, {"pixels": (FLOAT, [1, 3, 4, 6]), "qpos": (FLOAT, [1, 2])}, out_shape=(1, -1, 2))
    path.with_suffix(".json").write_text(documented_block("onnx.md", '"version"').replace('"chunk"', '"y"'))
    meta = load(path).meta
    assert (meta.cameras, meta.joints, meta.chunk_hz) == (("wrist",), ("shoulder", "elbow"), 30)
