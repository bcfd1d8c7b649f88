"""A shadow sees what the live policy saw, and nobody gets its actions."""

import json
import re

import numpy as np
import psutil
import pytest

from nori_bus import Chunk, Meta, Timing
from nori_bus.node.policies.comparison import Cost, _differences
from tests.support.bus import eventually, refused, solid
from tests.support.lab import act, value
from tests.support.recordings import run, write


def test_a_shadow_gets_the_same_inputs_and_seed_skips_while_busy_and_is_compared_by_joint(lab):
    diary, gate = lab.folder / "diary", lab.folder / "gate"
    lab.save("pick", 1, meta={"cameras": ["wrist"]})
    swapped = {"cameras": ["wrist"], "joints": ["elbow", "shoulder"]}
    lab.save("next", [1.5, 3], meta=swapped, diary=diary, acts_after=gate)
    lab.declare(pick={"camera": {"wrist": "cam0"}}, next={"shadow_of": "pick", "camera": {"wrist": "cam0"}})
    bus = lab.serve().client()
    with lab.admin.subscribe("arm1/shadow", depth=3) as topic:
        bus.publish_image("cam0", solid())
        chunks = [act(bus) for _ in range(3)]
        gate.touch()
        messages = [topic.get(60) for _ in chunks]
    assert [(chunk.policy, chunk.actions[0, 0]) for chunk in chunks] == [("pick", 1)] * 3
    assert json.loads(diary.read_text()) == {**chunks[0].info["seen"], "state": [80, 10]}
    assert [message.data["outcome"] for message in messages] == ["skipped", "skipped", "compared"]

    listed = lab.policy("next")
    assert (listed.shadow.compared, listed.shadow.skipped, listed.errors) == (1, 2, {})
    assert listed.shadow.mean_difference == messages[-1].data["max_difference"] == {"shoulder": 2, "elbow": 0.5}
    assert listed.latency_p50_ms > 0 and psutil.Process(lab.pids("next")[1]).nice() == 19
    shown = run("policy", "list", "--node", lab.node.address, "--keys", lab.rig.keys.path).stdout
    assert "next beside pick: 1 calls compared, 2 skipped" in shown and re.search(r"elbow +0.5 +0.5", shown)
    recorded = run("info", write(lab.folder / "run.mcap", messages)).stdout
    assert "1 compared, 2 skipped, 0 failed" in recorded and re.search("shoulder +differs by 2 ", recorded)
    with refused("forbidden", "is a shadow of pick"):
        act(bus, policy="next")


@pytest.mark.slow
def test_a_shadow_that_fails_or_dies_costs_the_live_policy_no_call_and_one_can_be_promoted(lab):
    lab.save("pick", 1), lab.save("next", 2, fails=True)
    lab.declare(pick={}, next={"shadow_of": "pick"})
    bus = lab.serve().client()
    eventually(lambda: value(bus) == 1 and lab.policy("next").errors.get("model_error"))
    psutil.Process(lab.pids("next")[1]).kill()
    eventually(lambda: value(bus) == 1 and lab.policy("next").restarts)
    assert (lab.policy("pick").errors, lab.admin.stats().robots[0].errors) == ({}, {})

    lab.save("next", 2)
    lab.declare("next", pick={"shadow_of": "next"}, next={})
    with refused("bad_setting", "pick is the default"):
        lab.admin.reload()
    lab.declare("next", pick={}, next={})
    lab.admin.reload()
    assert (value(bus), value(bus, session="new")) == (1, 2)
    with refused("bad_setting", "next is the default"):
        lab.admin.rollback("next")


@pytest.mark.parametrize(
    ("slowing", "shadow_s", "runs"), [(1.0, 0.09, range(45, 51)), (2.0, 0.09, range(3, 5)), (2.0, 0.04, range(50, 51))]
)
def test_a_shadow_that_slows_live_calls_runs_only_in_pauses_that_it_fits(slowing, shadow_s, runs):
    """Live calls take 100 ms alone, and have 50 ms between them."""
    cost, now_s, shadow_from_s, started = Cost(), 0.0, None, 0
    for _ in range(50):
        is_beside = shadow_from_s is not None and shadow_from_s + shadow_s > now_s
        if shadow_from_s is not None:
            cost.note_shadow(shadow_from_s, shadow_from_s + shadow_s)
        cost.note_live(now_s, now_s := now_s + 0.1 * (slowing if is_beside else 1), is_shadow_busy=False)
        shadow_from_s = now_s if cost.has_room else None
        started, now_s = started + cost.has_room, now_s + 0.05
    assert started in runs


def chunk(rows, **meta):
    meta = Meta(**{"joints": ("yaw",), "dof": 1, "chunk_hz": 10, **meta})
    timing = Timing(queue_ms=0, decode_ms=0, compute_ms=0)
    return Chunk(meta=meta, seed=0, timing=timing, actions=np.array(rows, np.float32)[:, np.newaxis])


def test_rows_are_compared_at_equal_times_and_angles_by_the_shortest_way():
    assert _differences(chunk([0, 2, 4]), chunk([1, 9, 3, 9], chunk_hz=20))["yaw"].tolist() == [1, 1]
    assert _differences(chunk([179], rotations={"yaw": "degrees"}), chunk([-179]))["yaw"] == pytest.approx([2])
    for unlike in ({"joints": ("tilt",)}, {"units": "radians"}, {"action_kinds": {"*": "delta"}}):
        with refused("bad_setting", "cannot be compared"):
            _differences(chunk([0], units="degrees"), chunk([0], **unlike))
