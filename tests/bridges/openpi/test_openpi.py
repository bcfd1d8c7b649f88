import ssl

import httpx
import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from nori_bus import BusError
from tests.support.adapters import Script
from tests.support.bridges import (
    STATE,
    TOKEN,
    assert_fit_for_strangers,
    openpi_bridge,
    run_with_openpi_client,
    tls_flags,
    token_flags,
)
from tests.support.bus import JOINTS, Rig, eventually, free_port, solid
from tests.support.outside_clients import VLLM_PATH, WebsocketClient, packed

OBSERVATION = {"images": {"wrist": solid()}, "state": np.array(STATE), "prompt": "pick up the cup"}


def count_calls(observation):
    """The state, but for the last joint: how many calls this session has made."""
    observation.memory["calls"] = observation.memory.get("calls", 0) + 1
    return np.tile([*observation.state[:-1], observation.memory["calls"]], (4, 1))


@pytest.fixture(scope="module")
def script():
    return Script(count_calls, image_sizes={"wrist": (180, 320)})


@pytest.fixture(scope="module")
def url(tmp_path_factory, script):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield openpi_bridge(rig, script.serve(rig), "--task=tidy up", "--metadata=reset_pose=[0, 1.5]")


def test_the_real_client(url, script):
    code = """
import sys
import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy

observation = {"wrist": np.full((3, 9, 8), 7, np.uint8), "state": np.arange(6.0), "seed": np.int64(5)}
policy = WebsocketClientPolicy(sys.argv[1])
assert policy.get_server_metadata()["reset_pose"] == [0, 1.5]
first, second = policy.infer(observation), policy.infer(observation)
assert first["actions"].dtype == np.float32 and first["actions"].tolist() == [[0, 1, 2, 3, 4, 1]] * 4
assert list(first["policy_timing"]) == list(first["server_timing"]) == ["infer_ms"]
assert list(second["server_timing"]) == ["infer_ms", "prev_total_ms"]
broker = ActionChunkBroker(policy, 4)
assert [broker.infer(observation)["actions"][-1] for _ in range(5)] == [3, 3, 3, 3, 4]
assert WebsocketClientPolicy(sys.argv[1] + "/v1/realtime/robot/openpi").infer(observation).shape == (4, 6)
try:
    policy.infer({**observation, "state": np.zeros(12)})
except RuntimeError as error:
    print(error)
"""
    assert "the state has 12 values, and the policy takes 6" in run_with_openpi_client(code, url)
    seen = script.seen[-1]
    assert (seen.instruction, seen.seed, seen.images["wrist"].shape) == ("tidy up", 5, (9, 8, 3))


@pytest.mark.parametrize("path", ["/any/path", VLLM_PATH])
@pytest.mark.parametrize("arrays", ["openpi", "nd"])
def test_either_kind_of_array_arrives_unchanged(url, script, path, arrays):
    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    with WebsocketClient(url + path) as client:
        client.ask({**OBSERVATION, "images": {"wrist": noise}}, arrays)
    assert np.array_equal(script.seen[-1].images["wrist"], noise)
    assert (script.seen[-1].state.tolist(), script.seen[-1].instruction) == (STATE, "pick up the cup")


BAD_MESSAGES = {
    "truncated": (packed(OBSERVATION)[:-40], "msgpack"),
    "junk": (b"\xc1junk", "msgpack"),
    "a list": (packed([1]), "must be a msgpack map"),
    "object array": (packed({**OBSERVATION, "state": np.array([None])}, "nd"), "object"),
    "false shape": (packed({"wrist": {b"__ndarray__": 1, "dtype": "|u1", "shape": [9**9], "data": b""}}), "bytes"),
    "nan": (packed({**OBSERVATION, "state": np.full(6, np.nan)}), "not a finite number"),
    "wrong camera": (packed({"front": solid(), "state": STATE}), "no key feeds camera wrist"),
    "bad seed": (packed({**OBSERVATION, "seed": "seven"}), "seed"),
    "odd seed": (packed({**OBSERVATION, "seed": msgpack.ExtType(1, b"")}), "seed"),
    "odd steps": (packed({**OBSERVATION, "sampling_params": {"num_inference_steps": b"\xff" * 2**21}}), "limit"),
}


@pytest.mark.parametrize("name", BAD_MESSAGES)
def test_a_bad_message_gets_each_dialects_error_and_the_next_request_works(url, name):
    message, words = BAD_MESSAGES[name]
    with WebsocketClient(url) as client:
        text = client.ask(message)
        with pytest.raises(ConnectionClosed, match="1011"):
            client.receive()
    with WebsocketClient(url + VLLM_PATH) as client:
        error = client.ask(message)
        assert client.ask(OBSERVATION).shape == (4, 6)
    assert (error["type"], error["message"]) == ("error", "Invalid request payload")
    assert words in text and words in error["detail"]
    assert_fit_for_strangers(text)


def test_an_oversized_message_is_refused_and_a_far_larger_one_at_its_header(url):
    with WebsocketClient(url + VLLM_PATH) as client:
        assert "over the limit of 67108864" in client.ask(bytes(2**26 + 1))["detail"]
        assert client.ask(OBSERVATION).shape == (4, 6)
    with WebsocketClient(url) as client, pytest.raises(ConnectionClosed, match="1009"):
        client.socket.socket.sendall(b"\x82\xff" + (2**27 + 1).to_bytes(8, "big") + bytes(4))
        client.receive()


def test_openpi_refuses_a_text_frame(url):
    with WebsocketClient(url) as client:
        assert "binary frame" in client.ask("text")


def test_vllms_handshake_describes_the_policy(url):
    with WebsocketClient(url + VLLM_PATH) as client:
        assert (
            client.metadata.items()
            >= {
                "image_resolution": [180, 320],
                "n_external_cameras": 0,
                "needs_wrist_camera": True,
                "needs_stereo_camera": False,
                "needs_session_id": True,
                "action_space": "joint_position",
                "action_horizon": 4,
                "action_dim": 6,
                "action_keys": [],
            }.items()
        )


def test_vllms_sessions(url, script):
    with WebsocketClient(url + VLLM_PATH) as client, WebsocketClient(url + VLLM_PATH) as other:

        def calls(*sessions, through=client):
            return [through.ask({**OBSERVATION, "session_id": session})[0, -1] for session in sessions]

        assert calls(None, "default", "a", "b", "a", None) == [1, 2, 1, 1, 2, 3]
        assert calls("a", through=other) == [1]
        client.socket.send("text frames are ignored")
        assert client.ask({"endpoint": "reset"}) == {"status": "reset successful"}
        assert calls(None, "a") == [1, 1]
        assert calls("a", through=other) == [2]
        client.ask({**OBSERVATION, "endpoint": "infer", "seed": 7, "sampling_params": {"num_inference_steps": 3}})
        assert (script.seen[-1].seed, script.seen[-1].options) == (7, {"num_steps": 3})


def test_a_closed_connections_sessions_are_dropped_at_the_node(rig):
    node = Script(count_calls).serve(rig)
    calls = rig.client(node, "operator", "admin").subscribe("bridge/calls")
    same_key = rig.client(node, "bridge", "service")
    with WebsocketClient(openpi_bridge(rig, node) + VLLM_PATH) as client:
        client.ask(OBSERVATION)
        request = calls.get(timeout_s=20).call.request
        assert same_key.repeat(request).actions[0, -1] == 2

    def starts_afresh():
        try:
            return same_key.repeat(request).actions[0, -1] == 1
        except BusError as error:  # the reset met this very call
            assert error.code == "cancelled"

    eventually(starts_afresh)


def test_named_actions_and_their_order(rig):
    url = openpi_bridge(rig, Script().serve(rig), "--action=hand=gripper", "--action=arm=5")
    with WebsocketClient(url + VLLM_PATH) as client:
        assert (client.metadata["action_keys"], client.metadata["joints"][0]) == (["hand", "arm"], "gripper")
        named = client.ask(OBSERVATION)
        assert (named["hand"].tolist(), named["arm"].tolist()) == ([STATE[5:]] * 4, [STATE[:5]] * 4)
    with WebsocketClient(url) as client:
        assert client.ask(OBSERVATION)["actions"][0].tolist() == STATE[5:] + STATE[:5]


def test_actions_come_back_in_the_order_that_the_state_came_in(rig):
    script = Script(joints=tuple(sorted(JOINTS)))
    url = openpi_bridge(rig, script.serve(rig), f"--state=state={','.join(JOINTS)}")
    with WebsocketClient(url) as plain, WebsocketClient(url + VLLM_PATH) as vllm:
        assert plain.ask(OBSERVATION)["actions"][0].tolist() == vllm.ask(OBSERVATION)[0].tolist() == STATE
        assert plain.metadata["joints"] == plain.metadata["state_names"] == list(JOINTS)
    assert script.seen[-1].state.tolist() == [STATE[JOINTS.index(name)] for name in sorted(JOINTS)]


def test_a_grouped_observation_gets_its_groups_back(url):
    state = {"single_arm": np.zeros((1, 1, 5)), "gripper": np.zeros((1, 1, 1))}
    with WebsocketClient(url + VLLM_PATH) as client:
        named = client.ask({"video": {"wrist": solid()[None, None]}, "state": state})
    assert {name: part.shape for name, part in named.items()} == {"single_arm": (1, 4, 5), "gripper": (1, 4, 1)}


def test_a_preset_names_the_key_that_is_missing_and_the_nodes_camera_map_is_not_applied(rig):
    node = Script(joints=(), dof=8).serve(rig, cameras={"wrist": "left_wrist"})
    observation = {"observation/wrist_image_left": solid(), "observation/joint_position": np.zeros(7)}
    with WebsocketClient(openpi_bridge(rig, node, "--preset=DROID") + VLLM_PATH) as client:
        assert "observation/gripper_position" in client.ask(observation)["detail"]
        assert client.ask({**observation, "observation/gripper_position": 1.0})[0].tolist() == [0] * 7 + [1]


def test_the_token_over_tls(rig):
    flags = tls_flags(rig)
    url, tls = openpi_bridge(rig, rig.node(), *token_flags(rig), *flags), ssl.create_default_context(cafile=flags[1])
    for headers in ({}, {"Authorization": "Api-Key wrong"}):
        with pytest.raises(InvalidStatus, match="401"):
            WebsocketClient(url, ssl=tls, additional_headers=headers)
    for scheme in ("Api-Key", "Bearer"):
        with WebsocketClient(url, ssl=tls, additional_headers={"Authorization": f"{scheme} {TOKEN}"}) as client:
            assert client.metadata["kind"] == "fake"
    assert httpx.get(f"https{url[3:]}/healthz", verify=tls, trust_env=False).text == "OK\n"


def test_a_web_page_cannot_use_a_bridge_with_no_token(url):
    with pytest.raises(InvalidStatus, match="403"):
        WebsocketClient(url, origin="https://example.org")
    WebsocketClient(url, origin=url.replace("ws", "http")).close()


def test_with_no_node_each_dialect_says_so(rig):
    url = openpi_bridge(rig, f"tcp://127.0.0.1:{free_port()}", "--timeout-s=0.05")
    assert httpx.get(f"http{url[2:]}/healthz", trust_env=False).status_code == 503
    with WebsocketClient(url) as plain, WebsocketClient(url + VLLM_PATH) as vllm:
        assert plain.metadata.endswith("[unreachable]")
        assert '"code":"unreachable"' in vllm.metadata


def test_another_policy_is_refused_to_a_connection_that_saw_the_first(rig):
    node = rig.node(joints=JOINTS)
    url = openpi_bridge(rig, node) + VLLM_PATH
    with WebsocketClient(url) as client:
        node.close()
        rig.node(port=node.port, joints=JOINTS[::-1])
        eventually(lambda: "changed while clients were using it: connect again" in client.ask(OBSERVATION)["detail"])
    with WebsocketClient(url) as client:
        assert client.ask(OBSERVATION).shape == (5, 6)


@pytest.mark.parametrize(
    ("meta", "size", "tag"),
    [
        ({}, [224, 224], "NEW_EMBODIMENT"),
        (
            {"image_sizes": {"top": (90, 160), "wrist": (180, 320)}, "extra": {"embodiment_tag": "libero_sim"}},
            [180, 320],
            "LIBERO_SIM",
        ),
    ],
)
def test_vllms_example_clients_find_a_resolution_and_a_tag_whatever_the_policy(rig, meta, size, tag):
    with WebsocketClient(openpi_bridge(rig, Script(**meta).serve(rig)) + VLLM_PATH) as client:
        assert (client.metadata["image_resolution"], client.metadata["embodiment_tag"]) == (size, tag)
