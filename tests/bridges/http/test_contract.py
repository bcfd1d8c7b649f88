"""What laptops are told of the policy and of the node's state."""

import threading

import numpy as np
import pytest
from msgspec.structs import replace

from nori_adapters.fake import FakeAdapter
from nori_bridges.http import rtc
from nori_bridges.http.app import open_bridge
from nori_bridges.http.cli import http
from nori_bridges.http.contract import laptop_contract, laptop_meta, warn_of_gaps
from nori_bridges.http.settings import HttpSettings
from nori_bus import Chunk, Guidance, Meta, Prediction
from nori_bus.wire.messages import Timing
from tests.support.adapters import Script
from tests.support.bridges import (
    act_body,
    assert_fit_for_strangers,
    b64,
    http_bridge,
    http_client,
    node_flags,
    on_thread,
    picture,
    settings_of,
    token_flags,
)
from tests.support.bus import JOINTS, eventually, free_port
from tests.support.models.painter import PAINTER

MOLMOACT2 = Meta(kind="molmoact2", chunk_hz=30, joints=JOINTS, extra={"norm_tag": "so100", "joints_declared": False})


class Pointer(FakeAdapter):
    def point(self, observation):
        return {"raw": f"{observation.instruction}/{observation.options['max_new_tokens']}", "points": [[10.0, 20.5]]}


class SlowToLoad(FakeAdapter):
    def __init__(self, may_finish):
        super().__init__()
        self._may_finish = may_finish

    def load(self):
        self._may_finish.wait(60)
        raise FileNotFoundError("/home/operator/weights")


def test_molmoact2_reports_only_joints_that_the_operator_declared():
    assert laptop_meta(MOLMOACT2)["joints"] == ()
    assert laptop_meta(MOLMOACT2)["norm_tag"] == "so100"
    assert laptop_meta(replace(MOLMOACT2, extra={"joints_declared": True}))["joints"] == JOINTS
    assert laptop_meta(replace(MOLMOACT2, kind="pi05"))["joints"] == JOINTS


def test_a_policy_that_laptops_will_refuse_is_warned_of(monkeypatch):
    warnings = []
    monkeypatch.setattr("nori_bridges.http.contract.log.warning", warnings.append)
    warn_of_gaps(replace(MOLMOACT2, joints=()))
    assert not warnings
    warn_of_gaps(Meta(kind="pi05", chunk_hz=15))
    assert "laptops will refuse" in warnings[0]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"kind": "pi05"}, "kind"),
        ({"joints": JOINTS[::-1]}, "joints"),
        ({"extra": {"joints_declared": True}}, "joints"),
        ({"cameras": ("top",)}, "cameras"),
        ({"chunk_hz": 15}, "chunk_hz"),
    ],
)
def test_a_change_of_contract_is_final_and_new_weights_are_not_one(change, name):
    contract = laptop_contract()
    contract.check(MOLMOACT2)
    contract.check(replace(MOLMOACT2, checkpoint="newer", horizon=9))
    contract.see(replace(MOLMOACT2, **change))
    contract.see(MOLMOACT2)
    assert name in contract.conflict


def test_an_outage_gives_503_and_another_policy_409(rig):
    node = rig.node(joints=JOINTS)
    laptop = http_bridge(rig, node)
    meta = laptop.get("/health").json()["meta"]
    node.close()

    assert laptop.post("/act", json=act_body()).status_code == 503
    eventually(lambda: laptop.get("/ready").status_code == 503)
    health = laptop.get("/health")
    assert (health.status_code, health.json()["status"], health.json()["meta"]) == (200, "loading", meta)

    rig.node(port=node.port, joints=JOINTS[::-1])
    eventually(lambda: laptop.post("/act", json=act_body()).status_code != 503)
    reply = laptop.post("/act", json=act_body())
    assert (reply.status_code, "joints" in reply.json()["detail"]) == (409, True)
    assert laptop.get("/health").json()["status"] == "error"


def test_a_node_that_is_absent_then_loading_then_broken_gives_503(rig):
    port, may_finish = free_port(), threading.Event()
    rig.callback(may_finish.set)
    laptop = http_bridge(rig, f"tcp://127.0.0.1:{port}", ready=False)

    def check(status, code):
        eventually(lambda: code in laptop.post("/act", json=act_body()).text)
        reply, health = laptop.post("/act", json=act_body()), laptop.get("/health")
        assert (reply.status_code, health.status_code, laptop.get("/ready").status_code) == (503, 200, 503)
        assert (health.json()["status"], health.json()["ok"], health.json()["meta"]) == (status, False, None)
        assert_fit_for_strangers(reply.text + health.text)

    check("loading", "unreachable")
    rig.node(f"{__name__}:SlowToLoad", port=port, may_finish=may_finish)
    check("loading", "[loading]")
    may_finish.set()
    check("error", "load_failed")


def test_a_failing_or_slow_model_gives_the_old_statuses_and_no_path(rig):
    def act(observation):
        raise {"memory": MemoryError(), "bug": OSError("/home/operator/model.py")}[observation.instruction]

    script = Script(act)
    node = script.serve(rig)
    laptop = http_bridge(rig, node)
    for instruction, status in (("memory", 507), ("bug", 500)):
        reply = laptop.post("/act", json=act_body(instruction=instruction))
        assert reply.status_code == status
        assert_fit_for_strangers(reply.text)
    script.hold()
    assert http_bridge(rig, node, "--timeout-s", 0.1).post("/act", json=act_body()).status_code == 503


def test_point_has_the_old_defaults_and_reply(rig):
    laptop = http_bridge(rig, rig.node(f"{__name__}:Pointer"))
    assert laptop.get("/health").json()["meta"]["supports_point"]
    reply = laptop.post("/point", json={"image": b64(picture())}).json()
    assert reply == {"raw": "the red cup/96", "points": [[10.0, 20.5]], "compute_ms": reply["compute_ms"]}


def test_a_node_that_cannot_act_says_so_whatever_the_images(rig):
    reply = http_bridge(rig, rig.node(PAINTER)).post("/act", json=act_body(images=[b64(picture())] * 5))
    assert (reply.status_code, "offers no act, only chat" in reply.text) == (501, True)


def test_rtc_continues_each_sessions_own_last_chunk(rig):
    def act(observation):
        rows = np.arange(10.0)[:, None] + observation.state
        return Prediction(rows, -rows, Guidance(applied=True, execution_horizon=6, guided_steps=9))

    script = Script(act, horizon=10, supports_rtc=True)
    laptop = http_bridge(rig, script.serve(rig))

    def ask(session, start, consumed=3, delay=2):
        cursor = {"session": session, "consumed": consumed, "delay": delay}
        report = laptop.post("/act", json=act_body(state=[start] * 6, rtc=cursor)).json()["rtc"]
        return report, script.seen[-1].continuation

    first = {"guided_steps": 0, "execution_horizon": 6, "delay": 2, "consumed": 3, "had_target": False}
    assert ask("left", 100) == ask("right", 200) == (first, None)
    report, continuation = ask("left", 0)
    assert report == first | {"guided_steps": 9, "had_target": True}
    assert continuation.actions[:, 0].tolist() == list(range(103, 110))
    assert (continuation.model_rows[0, 0], continuation.delay) == (-103, 2)

    report, continuation = ask("right", 0, delay=6)
    assert (list(report), continuation) == (["skipped"], None)
    assert ask("right", 0)[1] is None  # the laptop played a chunk that was not kept
    assert ask("left", 0, consumed=10)[1] is None
    assert "skipped" in ask("left", 0, consumed=-1)[0]


def test_the_kept_chunks_are_bounded():
    meta, cursor, kept = Meta(horizon=2, supports_rtc=True), rtc.Cursor(session=""), rtc.LastChunks()
    chunk = Chunk(meta=meta, seed=0, timing=Timing(queue_ms=0, decode_ms=0, compute_ms=0), actions=np.zeros((2, 1)))
    for number in range(rtc.MAX_SESSIONS + 1):
        kept.note(str(number), cursor, chunk)
    assert kept.continuation("0", cursor, meta) is None
    assert kept.continuation("1", cursor, meta) is not None


class LoadingMolmoAct2(FakeAdapter):
    def __init__(self, may_describe, may_finish, names=JOINTS):
        super().__init__()
        may_describe.wait(60)
        self.meta = replace(self.meta, kind="molmoact2", joints=names, extra={"joints_declared": True})
        self._may_finish = may_finish

    def load(self):
        self._may_finish.wait(60)


def test_a_laptop_cannot_start_until_molmoact2s_joints_are_known_and_is_then_held_to_them(rig):
    port, may_describe, may_finish = free_port(), threading.Event(), threading.Event()
    rig.callback(may_describe.set), rig.callback(may_finish.set)
    settings = settings_of(http, HttpSettings, *node_flags(rig, f"tcp://127.0.0.1:{port}"), *token_flags(rig))
    laptop = http_client(rig, on_thread(rig, open_bridge(settings, "molmoact2")).url, ready=False)
    health = laptop.get("/health")
    assert (health.status_code, health.json()["meta"]) == (200, None)
    assert health.json()["kind"] not in ("molmoact2", "", None)  # laptops refuse another kind that has no joints

    events = {"may_describe": may_describe, "may_finish": may_finish}
    node = rig.node(f"{__name__}:LoadingMolmoAct2", port=port, names=JOINTS[::-1], **events)
    may_describe.set()
    eventually(lambda: laptop.get("/health").json()["meta"])
    told = laptop.get("/health").json()
    assert (told["status"], told["kind"], told["meta"]["joints"]) == ("loading", "molmoact2", list(JOINTS[::-1]))
    assert laptop.post("/act", json=act_body()).status_code == 503

    may_finish.set()
    node.close()
    rig.node(f"{__name__}:LoadingMolmoAct2", port=port, **events)
    eventually(lambda: laptop.post("/act", json=act_body()).status_code == 409)


def test_a_fine_tune_that_orders_its_own_joints_otherwise_tells_laptops():
    for names in (sorted(JOINTS), sorted(f"left_arm_{joint}.pos" for joint in JOINTS)):
        assert laptop_meta(replace(MOLMOACT2, joints=tuple(names)))["joints"] == tuple(names)
    assert laptop_meta(replace(MOLMOACT2, joints=tuple(f"main_{joint}" for joint in JOINTS)))["joints"] == ()


def test_any_object_is_taken_as_rtc(rig):
    script = Script(horizon=10, supports_rtc=True)
    laptop = http_bridge(rig, script.serve(rig))

    def report(value):
        reply = laptop.post("/act", json=act_body(rtc=value))
        assert reply.status_code == 200, reply.text
        return reply.json()["rtc"]

    assert report({}) is None
    for odd in ({"x": [1]}, {"delay": 2}, {"session": None}, {"session": "a", "delay": "soon"}, {"session": {}}) * 2:
        assert "needs a session" in report(odd)["skipped"]
        assert script.seen[-1].continuation is None
    assert report({"session": 7, "delay": "2", "consumed": 1.0})["delay"] == 2
    assert laptop.post("/act", json=act_body(rtc=[1])).status_code == 422


def test_each_limit_answers_with_its_code(rig):
    laptop = http_bridge(rig, rig.node(), "--rate-max", 3, "--rate-window-s", 600)
    replies = [
        laptop.post("/act", json=act_body(), headers={"X-Nori-Token": "wrong"}),
        laptop.post("/act", json=act_body(state=[0] * 513)),
        laptop.post("/act", json=act_body(instruction="x" * 70_000)),
        laptop.post("/act", content=b"[" * 200_000),
        laptop.post("/act", json=act_body()),
    ]
    assert [(reply.status_code, reply.json()["detail"].split()[-1]) for reply in replies] == [
        (401, "[unauthorized]"),
        *[(422, "[too_large]")] * 3,
        (429, "[busy]"),
    ]
