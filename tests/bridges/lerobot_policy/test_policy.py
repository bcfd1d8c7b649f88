"""The proxy policy in this process, as a program of the user's own has it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("lerobot")

import torch

from nori_bridges.lerobot_policy.configuration_nori_bus import NoriBusConfig
from nori_bridges.lerobot_policy.modeling_nori_bus import NoriBusPolicy
from nori_bridges.lerobot_policy.proxy import Proxy, Sensed
from nori_bridges.lerobot_policy.rollout import Rollout
from nori_bus import Meta
from nori_bus.client.latch import Latch
from tests.support.adapters import Script
from tests.support.bus import eventually, refused, rough_depth, solid

EVERY_BYTE = np.arange(768).reshape(16, 16, 3).astype(np.uint8)


def ramp(observation):
    observation.memory["calls"] = observation.memory.get("calls", 0) + 1
    return observation.state + np.arange(1, 5)[:, np.newaxis]


def script_of(**meta):
    return Script(ramp, **{"joints": ("a", "b"), **meta})


def policy_for(rig, node, **flags):
    return NoriBusPolicy(NoriBusConfig(node=node.address, keys=str(rig.bundle("arm1")), **flags))


def batch(*state):
    image = torch.from_numpy(EVERY_BYTE).permute(2, 0, 1)[None] / 255
    return {"observation.state": torch.tensor([state]), "observation.images.wrist": image, "task": ["go"]}


def test_pixels_arrive_exactly_and_rows_are_played_in_turn(rig):
    script = script_of()
    policy = policy_for(rig, script.serve(rig), n_action_steps=3)
    assert [policy.select_action(batch(0, 10))[0].tolist() for _ in range(4)] == [[1, 11], [2, 12], [3, 13], [1, 11]]
    assert np.array_equal(script.seen[0].images["wrist"], EVERY_BYTE)
    assert policy.config.action_feature_names == ["a.pos", "b.pos"]


def test_depth_reaches_a_policy_that_takes_it(rig):
    script = script_of(depths=("wrist",))
    depth = {"observation.images.wrist_depth": torch.from_numpy(rough_depth())[None, None]}
    policy_for(rig, script.serve(rig)).select_action(batch(0, 0) | depth)
    assert np.array_equal(script.seen[0].depths["wrist"], rough_depth())


def test_each_episode_and_each_run_starts_with_no_memory(rig):
    script = script_of()
    node = script.serve(rig)
    for policy in (policy_for(rig, node), policy_for(rig, node)):
        for _ in range(2):
            policy.select_action(batch(0, 0))
            policy.reset()
    assert [seen.memory["calls"] for seen in script.seen] == [1, 1, 1, 1]


def test_history_is_sampled_at_the_policys_interval(rig):
    script = script_of(history=2, history_hz=15)
    policy = policy_for(rig, script.serve(rig))
    for step in range(5):
        policy.select_action(batch(step, 0))
    assert [(seen.past[0].state[0], seen.state[0]) for seen in script.seen] == [(0, 0), (2, 4)]


def test_lerobots_seed_reaches_the_model(rig):
    script = script_of()
    policy = policy_for(rig, script.serve(rig))
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        policy.predict_action_chunk(batch(0, 0))
    assert script.seen[0].seed == script.seen[1].seed != script.seen[2].seed


def test_another_checkpoint_in_mid_run_is_refused(rig):
    node = script_of(checkpoint="one").serve(rig)
    policy = policy_for(rig, node)
    node.close()
    script_of(checkpoint="two").serve(rig, port=node.port)
    with refused("bad_output", "checkpoint changed"):
        eventually(lambda: policy.select_action(batch(0, 0)) is not None)


@pytest.mark.parametrize("flag", [{"encoding": "png"}, {"n_action_steps": 0}])
def test_bad_flags_are_refused(flag):
    with refused("bad_setting", *flag):
        NoriBusConfig(**flag)


def robot_proxy(rig, script, names, latch=None):
    bus = rig.client(script.serve(rig))
    latch, meta = bus.obey(latch), bus.wait_ready()
    rollout = Rollout(meta, names, names, max_rows=4)
    return Proxy(bus, latch, meta, rollout, rows_per_chunk=4, is_raw=True, timeout_s=30), latch


def sensed(*state):
    return Sensed(lambda: {"wrist": solid()}, np.array(state, np.float32), "go", seed=0)


def test_a_stop_freezes_the_last_target_and_zeroes_velocities(rig):
    script = script_of(joints=("x.vel", "a"))
    proxy, latch = robot_proxy(rig, script, ["a.pos", "x.vel"])
    assert proxy.next_rows([sensed(10, 5)]).tolist() == [[11, 6]]
    assert script.seen[0].state.tolist() == [5, 10]
    latch.stop_here("a test")
    assert [proxy.next_rows([sensed(sagged, 5)]).tolist() for sagged in (9, 8)] == [[[11, 0]]] * 2
    latch.resume_here()
    eventually(lambda: proxy.next_rows([sensed(20, 0)]).tolist() == [[21, 1]])


def test_the_continuation_starts_where_lerobots_queue_does(rig):
    script = script_of(supports_rtc=True)
    proxy, _ = robot_proxy(rig, script, ["b.pos", "a.pos"])
    rows = proxy.next_chunk(sensed(10, 0), None, 0)
    proxy.next_chunk(sensed(10, 0), rows[[2, 3, 3]], 1)  # LeRobot pads with the last row
    continuation = script.seen[1].continuation
    assert (continuation.actions.tolist(), continuation.delay) == ([[3, 13], [4, 14]], 1)


@pytest.mark.parametrize(("joints", "words"), [((), "--set joints="), (("a", "c"), "the robot has a.pos, b.pos")])
def test_joints_are_never_joined_by_position(joints, words):
    with refused("bad_setting", words):
        Rollout(Meta(joints=joints, dof=2), ["a.pos", "b.pos"], ["a.pos", "b.pos"], max_rows=4)


def test_the_calls_of_sixteen_environments_wait_at_the_node_together_and_each_gets_its_own_rows(rig):
    script = script_of()
    node = script.serve(rig)
    policy, admin, states = policy_for(rig, node), rig.client(node, "boss", "admin"), torch.arange(32.0).reshape(16, 2)
    script.hold()
    with ThreadPoolExecutor(1) as thread:
        images = torch.zeros(16, 3, 8, 8)
        rows = thread.submit(policy.select_action, {"observation.state": states, "observation.images.wrist": images})
        eventually(lambda: admin.stats().queued == 15)
        script.may_finish.set()
    assert rows.result().tolist() == (states + 1).tolist()


def test_a_stop_is_confirmed_only_while_the_robot_takes_the_hold(rig):
    proxy, latch = robot_proxy(rig, script_of(), ["a.pos", "b.pos"], Latch(confirms=True))

    def is_confirmed_after(a):
        proxy.receipts.note_sent({"a.pos": a, "b.pos": 11.0})
        return latch.report("arm1", 0).held

    assert proxy.next_rows([sensed(0, 10)]).tolist() == [[1, 11]]
    latch.stop_here("a test")
    assert not is_confirmed_after(1.0)
    proxy.next_rows([sensed(0, 10)])
    assert not latch.report("arm1", 0).held  # a driver that hangs gets no further
    assert [is_confirmed_after(a) for a in (1.0, 2.0, 1.0, 1.0, 5.0)] == [False, False, False, True, False]


def test_a_program_of_the_users_own_does_not_confirm_a_stop(rig):
    node = script_of().serve(rig)
    policy = policy_for(rig, node)
    policy.select_action(batch(0, 0))
    assert rig.client(node, "boss", "admin").stop("arm1", timeout_s=1).acknowledged == []
