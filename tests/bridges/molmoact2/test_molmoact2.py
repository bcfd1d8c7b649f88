"""`bridge molmoact2`, with requests written and replies read by the real json_numpy."""

import json

import json_numpy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as hnp

from nori_bridges.molmoact2 import arrays
from tests.support.adapters import Script
from tests.support.bridges import TOKEN, assert_fit_for_strangers, b64, molmoact2_bridge, picture, token_flags
from tests.support.bus import Rig, eventually, free_port, solid

RED, GREEN, BLUE = (solid(colour) for colour in 255 * np.eye(3))
STATE = np.arange(6, dtype=np.float32)
DROID = {"wrist_cam": GREEN, "external_cam": RED, "state": STATE, "instruction": "pick", "timestamp": 1.5}
YAM = {"left_cam": GREEN, "top_cam": RED, "right_cam": BLUE, "state": STATE, "instruction": "fold"}
JPEGS = {name: b64(picture(pixels)) for name, pixels in {"left": GREEN, "top": RED, "right": BLUE}.items()}


def post(client, request=DROID, **changes):
    fields = {name: value for name, value in (request | changes).items() if value is not None}
    return client.post("/act", content=json_numpy.dumps(fields))


def colours(script):
    return "".join("rgb"[image[0, 0].argmax()] for image in script.seen[-1].images.values())


@pytest.fixture(scope="module")
def script():
    return Script(cameras=("third_person", "wrist"), min_images=1, source="lab/arm", extra={"norm_tag": "franka_droid"})


@pytest.fixture(scope="module")
def client(tmp_path_factory, script):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield molmoact2_bridge(rig, script.serve(rig))


def test_a_droid_client_gets_its_actions_and_the_period_of_a_row(client, script):
    reply = json_numpy.loads(post(client, num_steps=np.int64(3), enable_cuda_graph=False).text)

    assert reply["actions"].dtype == np.float32
    np.testing.assert_array_equal(reply["actions"], np.tile(STATE, (4, 1)))
    assert reply["dt_ms"] == pytest.approx(1000 / 30)
    np.testing.assert_array_equal(script.seen[-1].images["third_person"], RED)
    assert (script.seen[-1].instruction, script.seen[-1].options) == (
        "pick",
        {"num_steps": 3, "enable_cuda_graph": False},
    )
    for state in (STATE.tolist(), STATE[None].astype(">f8")):
        assert post(client, state=state).is_success
        assert (script.seen[-1].state.tolist(), script.seen[-1].options) == (STATE.tolist(), {})


def test_the_health_routes(client):
    assert client.get("/healthz").json() == {"status": "ok"}
    told = {"status": "ok", "repo_id": "lab/arm", "norm_tag": "franka_droid", "device": None, "dtype": None}
    assert client.get("/act").json() == told


@pytest.mark.parametrize(
    ("cameras", "flags", "request_fields", "seen"),
    [
        (("right", "observation.images.top", "left_wrist"), [], YAM, "brg"),
        (("top", "left", "right"), [], {"images_jpeg": JPEGS, "state": STATE, "instruction": ""}, "rgb"),
        (("exterior_1_left", "exterior_2_left", "wrist_left"), [], DROID, "rg"),
        ((), [], YAM, "rgb"),
        ((), [], DROID, "rg"),
        (("hand", "front"), ["--camera", "hand=wrist_cam", "--camera", "front=external"], DROID, "gr"),
        (("scene_cam",), [], DROID | {"scene_cam": BLUE}, "b"),
    ],
)
def test_images_go_by_name_or_else_in_ai2s_order(rig, cameras, flags, request_fields, seen):
    script = Script(cameras=cameras, min_images=1, max_images=6, chunk_hz=None)
    reply = post(molmoact2_bridge(rig, script.serve(rig), *flags), request_fields)
    assert reply.is_success, reply.text
    assert colours(script) == seen
    assert "dt_ms" not in reply.json()  # nobody knows the rate


def array(**changes):
    return json.loads(json_numpy.dumps(STATE)) | changes


BAD_FIELDS = {
    "no wrist": ({"wrist_cam": None}, "no image feeds camera third_person, wrist"),
    "another robot": (YAM | {"wrist_cam": None, "external_cam": None}, "--camera"),
    "no instruction": ({"instruction": None}, "instruction"),
    "no state": ({"state": None}, "state"),
    "short state": ({"state": STATE[:5]}, "5 values"),
    "nan": ({"state": STATE * np.nan}, "not a finite number"),
    "objects": ({"state": array(dtype="|O")}, "state: array dtype"),
    "records": ({"state": array(dtype=[["a", "<f4"]])}, "state: array dtype"),
    "text": ({"state": np.array(["a"] * 6)}, "state: array dtype"),
    "claims more": ({"state": array(shape=[2**31])}, "bytes, not 24"),
    "open shape": ({"state": array(shape=[-1])}, "shape"),
    "not base64": ({"state": array(__numpy__="é!")}, "not base64"),
    "a number for data": ({"state": array(__numpy__=7)}, "not base64"),
    "grey": ({"wrist_cam": GREEN[..., 0]}, "wrist_cam must be"),
    "rgba": ({"wrist_cam": np.zeros((8, 8, 4), np.uint8)}, "wrist_cam has shape"),
    "wide integers": ({"wrist_cam": GREEN.astype(int)}, "send uint8"),
    "cut jpeg": ({"images_jpeg": {"wrist": b64(picture()[:100])}}, "images_jpeg.wrist"),
    "steps": ({"num_steps": STATE}, "num_steps"),
    "other tag": ({"normalization_tag": "yam_dual_molmoact2"}, "--any-norm-tag"),
}


@pytest.mark.parametrize("name", BAD_FIELDS)
def test_a_bad_field_is_refused_by_name_and_the_next_request_works(client, name):
    changes, words = BAD_FIELDS[name]
    reply = post(client, **changes)
    assert (reply.status_code, words in reply.json()["error"]) == (400, True), reply.text
    assert_fit_for_strangers(reply.text)
    assert post(client, normalization_tag="franka_droid").is_success


def test_bad_bodies(client):
    for body, status in ((b"", 400), (b"[1]", 400), (b"[" * 100_000, 400), (b" " * (2**26 + 1), 413)):
        reply = client.post("/act", content=body)
        assert (reply.status_code, list(reply.json())) == (status, ["error"])


def test_a_token_a_stop_and_another_policy(rig):
    port = free_port()
    client = molmoact2_bridge(rig, f"tcp://127.0.0.1:{port}", *token_flags(rig), "--any-norm-tag", ready=False)
    assert [client.get("/healthz").status_code, client.get("/act").status_code, post(client).status_code] == [
        503,
        401,
        401,
    ]
    client.headers["Authorization"] = f"Bearer {TOKEN}"
    node = Script(extra={"norm_tag": "mine"}).serve(rig, port=port)
    eventually(lambda: post(client, normalization_tag="theirs").is_success)

    admin = rig.client(node, "operator", "admin")
    admin.stop(timeout_s=30)
    assert post(client).status_code == 423
    admin.resume(timeout_s=30)
    node.close()
    Script(chunk_hz=10).serve(rig, port=port)
    eventually(lambda: post(client).status_code == 409)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(hnp.arrays(hnp.floating_dtypes() | hnp.integer_dtypes() | hnp.boolean_dtypes(), hnp.array_shapes(min_side=0)))
def test_arrays_are_json_numpys_both_ways(values):
    np.testing.assert_array_equal(arrays.decoded("x", json.loads(json_numpy.dumps(values))), values, strict=True)
    np.testing.assert_array_equal(json_numpy.loads(json.dumps(arrays.encoded(values))), values, strict=True)
