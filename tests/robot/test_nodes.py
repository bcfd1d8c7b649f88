"""The loop over real sockets: failover, links that go silent, and names through the node."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from nori_bus.robot.app import build, limits_for
from nori_bus.robot.cameras import Cameras
from nori_bus.robot.config.binding import Arm
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.preview import check_before_motion
from nori_bus.robot.sources.nodes import Nodes
from nori_bus.robot.sources.player import Playback
from tests.robot.bench import JOINTS, Toy, profile_for, ramp
from tests.support.adapters import Script
from tests.support.bus import free_port, refused
from tests.support.relay import Relay


def ramping(**meta):
    return Script(ramp, **{"horizon": 30, "joints": JOINTS, **meta})


def connect(rig, *nodes, pose=None, task="", cameras=None, **playback):
    toy = Toy(time.monotonic, tuple(pose or JOINTS), cameras=("wrist",), pose=pose)
    clients = [rig.client(node, ready=not isinstance(node, str)) for node in nodes]
    nodes = rig.enter_context(closing(Nodes(clients)))
    playback = Playback(**{"max_age_s": 30, "resume_within_s": 120, **playback})
    limits = limits_for(toy, profile_for(toy.joints, min=-1e5, max=1e5))
    return build(toy, limits, nodes, nodes.wait_ready(60), [Arm(task=task)], playback, cameras=cameras)


def play_until(robot, condition):
    deadline_s = time.monotonic() + 60
    while not condition(tick := robot.play()):
        assert time.monotonic() < deadline_s, "the condition never came true"
    return tick


def has_a_chunk_from(script):
    return lambda tick: tick.arrivals and script.seen


def test_it_fails_over_to_a_standby_with_the_same_checkpoint_and_back(rig):
    first, other, second = ramping(), ramping(checkpoint="other"), ramping()
    nodes = [script.serve(rig) for script in (first, other, second)]
    robot = connect(rig, *nodes)
    play_until(robot, has_a_chunk_from(first))
    nodes[0].close()
    play_until(robot, has_a_chunk_from(second))
    (third := ramping()).serve(rig, port=nodes[0].port)
    nodes[2].close()
    play_until(robot, has_a_chunk_from(third))
    assert (other.seen, robot.loop.report.faults) == ([], 0)


def test_it_starts_on_the_second_node_if_the_first_is_away_and_leaves_one_whose_model_hangs(rig):
    hanging, late, port = ramping(), ramping(), free_port()
    robot = connect(rig, f"tcp://127.0.0.1:{port}", hanging.serve(rig), max_age_s=1)
    play_until(robot, has_a_chunk_from(hanging))
    hanging.hold()
    late.serve(rig, port=port)
    play_until(robot, has_a_chunk_from(late))
    assert robot.loop.report.faults == 0


def test_a_standby_with_another_checkpoint_plays_only_after_a_resume(rig):
    node, other = ramping().serve(rig), ramping(checkpoint="other")
    robot = connect(rig, node, standby := other.serve(rig), resume_within_s=0.5)
    play_until(robot, lambda tick: tick.played or tick.motion == "stopped")
    node.close()
    play_until(robot, lambda tick: tick.motion == "stopped" and robot.policy.nodes.bus.address == standby.address)
    assert other.seen == []
    play_until(robot, lambda tick: robot.policy.nodes.latch.resume_here() or tick.played)
    assert other.seen


def test_a_stop_sent_to_a_standby_stops_the_robot(rig):
    robot = connect(rig, ramping().serve(rig), standby := ramping().serve(rig))
    stop = rig.enter_context(ThreadPoolExecutor()).submit(
        rig.client(standby, "watcher", "viewer").stop, "arm1", timeout_s=20
    )
    play_until(robot, lambda tick: stop.done())
    assert stop.result().acknowledged == ["arm1"]
    assert robot.play().motion == "stopped"


def test_ticks_go_on_while_the_link_swallows_everything_and_play_resumes_when_it_is_mended(rig):
    relay = rig.enter_context(Relay(ramping().serve(rig).port))
    robot = connect(rig, relay.address)
    play_until(robot, lambda tick: tick.played)
    relay.pause()
    held = play_until(robot, lambda tick: tick.motion == "holding")
    assert [robot.play().sent for _ in range(10)] == [held.sent] * 10
    relay.go_silent()
    relay.flow()
    assert play_until(robot, lambda tick: tick.played).sent["lift"] == pytest.approx(held.sent["lift"], abs=6)


def test_a_new_task_resets_the_nodes_session_and_drops_its_running_call(rig):
    def act(observation):
        tasks = observation.memory.setdefault("tasks", set())
        tasks.add(observation.instruction)
        return ramp(observation, step=-1.0 if tasks == {"down"} else 1.0)

    script = Script(act, horizon=30, joints=JOINTS)
    robot = connect(rig, script.serve(rig))
    play_until(robot, lambda tick: tick.played)
    script.hold()
    before = play_until(robot, lambda tick: not tick.played).sent["lift"]
    robot.policy.set_task("down")
    robot.play()
    script.may_finish.set()
    assert play_until(robot, lambda tick: tick.played).sent["lift"] < before


@pytest.mark.parametrize("count", [12, 5])
def test_the_node_puts_the_state_in_the_policys_order(rig, count):
    pose = {f"{side}_{at}.pos": 10.0 * at + len(side) for side in ("right", "left") for at in range(6, 0, -1)}
    order = sorted(joint.removesuffix(".pos") for joint in pose)[:count]
    script = Script(lambda observation: np.tile(observation.state + 0.25, (30, 1)), horizon=30, joints=tuple(order))
    tick = play_until(connect(rig, script.serve(rig), pose=pose), lambda tick: tick.played)
    assert tick.sent == pytest.approx(pose | {f"{joint}.pos": pose[f"{joint}.pos"] + 0.25 for joint in order}, abs=0.1)


def test_a_node_that_failed_to_load_is_not_waited_for(rig):
    with refused("load_failed"):
        connect(rig, rig.node("onnx", model=str(rig.folder / "absent.onnx")).address)


def test_it_does_not_move_before_it_has_heard_a_slow_standbys_stop(rig):
    standby = ramping().serve(rig)
    rig.client(standby, "watcher", "viewer").stop("arm1", timeout_s=1.0)
    relay = rig.enter_context(Relay(standby.port, round_trip_s=0.6))
    assert connect(rig, ramping().serve(rig), relay.address).play().motion == "stopped"


def test_it_starts_without_a_standby_that_is_away_says_so_and_keeps_its_task_when_that_comes(rig, monkeypatch):
    said, script, standby = [], ramping(), ramping().serve(rig)
    monkeypatch.setattr("nori_bus.robot.sources.starting.log.warning", lambda form, *parts: said.append(form % parts))
    rig.client(standby, "boss", "admin").set_task("old", "arm1", timeout_s=1.0)
    relay = rig.enter_context(Relay(standby.port))
    monkeypatch.setattr("nori_bus.robot.sources.starting.SILENT_NODE_PATIENCE_S", 0.5)
    with relay.cut():
        robot = connect(rig, script.serve(rig), relay.address, task="new")
    assert f"starting without the node at {relay.address}" in said[0]
    play_until(robot, lambda tick: robot.policy.nodes._clients[1].has_orders)
    play_until(robot, lambda tick: tick.calls)
    assert play_until(robot, lambda tick: tick.arrivals).played[""].task == "new"


@pytest.mark.parametrize("topic", ["arm1/state", "arm1/camera/wrist"])
def test_a_chunk_that_came_of_another_senders_observation_is_a_fault_and_is_not_played(rig, topic):
    """As a node of the first release would give it."""
    robot = connect(rig, ramping(cameras=("wrist",)).serve(rig))
    act = (bus := robot.policy.nodes.bus).act

    def mixed_up(*arguments, **options):
        chunk = act(*arguments, **options)
        next(source for source in chunk.sources if source.topic == topic).sender = "another"
        return chunk

    bus.act = mixed_up
    assert "two robots are named arm1" in play_until(robot, lambda tick: tick.save).save
    assert {kind for kind, _ in robot.loop.driver.commands} == {"hold"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_second_robot_under_one_name_is_refused_by_the_standby_too(rig, order):
    nodes = [ramping().serve(rig) for _ in range(2)]
    first = connect(rig, *nodes)
    play_until(first, lambda tick: tick.played)
    second = connect(rig, *nodes[::order])
    second.loop.listeners.append(lambda tick: first.play())
    with refused("forbidden", "another sender"):
        check_before_motion(*second, Console())
    assert first.loop.report.faults == 0


def test_a_camera_bridge_beside_the_driver_is_no_second_robot(rig):
    node = ramping(cameras=("wrist", "top")).serve(rig)
    robot, bridge = connect(rig, node), rig.client(node)
    play_until(robot, lambda tick: bridge.publish_image("top", np.zeros((8, 8, 3), np.uint8)) and tick.played)
    assert robot.loop.report.faults == 0


def test_ticks_go_on_while_the_encoder_is_busy_and_an_ask_waits_for_its_frames(rig):
    may_encode, script, cameras = threading.Event(), ramping(cameras=("wrist",)), Cameras()
    encode = cameras.encode
    cameras.encode = lambda *arguments: may_encode.wait(60) and encode(*arguments)
    robot = connect(rig, script.serve(rig), cameras=cameras)
    rig.callback(may_encode.set)
    ticks = [robot.play() for _ in range(10)]
    assert ticks[0].calls and script.seen == []
    may_encode.set()
    (arrival,) = play_until(robot, lambda tick: tick.arrivals).arrivals
    assert len(arrival.chunk.sources) == 2
    assert all(source.captured_s >= ticks[0].sensed_s for source in arrival.chunk.sources)


@pytest.mark.slow
@pytest.mark.parametrize("round_trips_s", [(0.0, 0.5, 0.0, 0.3), (0.5, 0.1), (1.0, 0.5)])
def test_no_tick_starves_on_a_real_link_that_the_chunk_covers(rig, round_trips_s):
    rows = 48 if round_trips_s[0] == 0.5 else 80  # the first act after a sudden rise takes two round trips
    script = Script(lambda observation: ramp(observation, rows), horizon=rows, joints=JOINTS, cameras=("wrist",))
    relay = rig.enter_context(Relay(script.serve(rig).port, round_trip_s=round_trips_s[0]))
    robot = connect(rig, relay.address, max_age_s=3, resume_within_s=5)
    check_before_motion(*robot, Console())
    for relay.round_trip_s in round_trips_s:
        for _ in range(180):
            robot.play()
    robot.policy.set_task("next")
    play_until(robot, lambda tick: tick.played or tick.save)
    assert (robot.loop.report.starved_ticks, robot.loop.report.faults) == (0, 0)
