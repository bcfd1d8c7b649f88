"""A recording played onto a live bus."""

import signal
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nori_bus import BusError
from nori_bus.replay.paced import Pacer, remapped
from tests.support.bus import eventually, refused
from tests.support.commands import Child, as_background_jobs
from tests.support.recordings import HEEDFUL, SAMPLE, message, run, stream, write


@pytest.fixture
def node(rig):
    return rig.node(HEEDFUL)


@pytest.fixture
def heard(rig, node):
    return rig.client(node, "ops", "viewer").subscribe("*", depth=10_000)


@pytest.fixture
def bus_flags(rig, node):
    return ["--node", node.address, "--keys", rig.keys.path]


def take(heard, count):
    return [heard.get(60) for _ in range(count)]


@given(st.lists(st.floats(0, 10), min_size=1), st.floats(0.1, 100))
def test_messages_keep_their_rhythm_at_any_speed(gaps_s, speed):
    pacer, now_s = Pacer(speed), 50.0
    for time_s in accumulate(gaps_s):
        now_s += pacer.wait_s(time_s, now_s)
        assert now_s == pytest.approx(50 + (time_s - gaps_s[0]) / speed)


def test_a_short_delay_is_made_up_and_a_stall_is_not():
    pacer = Pacer(1)
    assert [pacer.wait_s(*times) for times in ((0, 0), (1, 1.05), (2, 1.05), (3, 9), (4, 9))] == [0, 0, 0.95, 0, 1]


def test_the_longest_whole_name_is_remapped():
    remap = {"arm1": "sim", "arm1/camera/top": "sim/camera/head"}
    topics = ["arm1/state", "arm1/camera/top", "arm1/camera/top2", "arm10/state"]
    assert [remapped(topic, remap) for topic in topics] == [
        "sim/state",
        "sim/camera/head",
        "sim/camera/top2",
        "arm10/state",
    ]


def test_every_message_arrives_at_any_speed_and_is_fresh(rig, node, heard, bus_flags, tmp_path):
    path = write(tmp_path / "a.mcap", stream(40))
    assert "Played 120 messages" in run("replay", path, "--speed", 1e6, *bus_flags).stdout
    played = take(heard, 120)
    assert [one.state.values[0] for one in played if one.state] == [*range(40)]
    assert [one.image.to_rgb()[0, 0, 0] for one in played if one.image] == [*range(40)]
    assert rig.client(node).act().actions[0, 0] > 39


def test_a_stretch_is_played_in_its_time_under_new_names(heard, bus_flags, tmp_path):
    path = write(tmp_path / "a.mcap", stream(40))
    flags = ["--from-s", 0.95, "--to-s", 1.95, "--speed", 2, "--topic", "*/camera/*"]
    assert "Played 10 " in run("replay", path, *flags, "--remap", "arm1/camera/top=b/camera/c", *bus_flags).stdout
    played = take(heard, 10)
    assert [(one.topic, one.image.to_rgb()[0, 0, 0]) for one in played] == [("b/camera/c", n) for n in range(10, 20)]
    assert played[-1].captured_s - played[0].captured_s > 0.3


def test_actions_and_the_like_never_keep_their_names(heard, bus_flags, tmp_path):
    names = ["actions", "actions/model", "motion", "replayed/actions", "stop", "other"]
    path = write(tmp_path / "a.mcap", [message(f"arm1/{name}", data={"elbow": 1.0}) for name in names])
    run("replay", path, "--remap", "arm1/other=arm1/actions", *bus_flags)
    assert all(one.topic.startswith("arm1/replayed/") for one in take(heard, len(names)))


def test_a_live_robots_name_is_refused_and_another_is_not(rig, node, heard, bus_flags):
    bus = rig.client(node)
    with Child("nori-bus", "replay", SAMPLE, "--loop", *bus_flags) as replay:
        eventually(lambda: bus.publish_state([1, 2]) and replay.process.poll(), 200)
        assert "--remap arm1=replay" in replay.finish(1)
    assert "Played 14" in run("replay", SAMPLE, "--remap", "arm1=replay", "--speed", 100, *bus_flags).stdout


def test_it_loops_and_a_robot_that_comes_second_is_refused(rig, node, heard, bus_flags, tmp_path):
    path = write(tmp_path / "a.mcap", stream(2))
    with Child("nori-bus", "replay", path, "--loop", *bus_flags):
        assert [one.state.values[0] for one in take(heard, 15) if one.state] == [0, 1, 0, 1, 0]
        (robot := rig.client(node)).publish_state([1, 2])
        with pytest.raises(BusError, match="another sender is already publishing arm1/state"):
            robot.act()


def test_a_loop_of_frames_ends_when_the_robot_comes_to_life(rig, node, heard, bus_flags, tmp_path):
    path = write(tmp_path / "a.mcap", stream(2))
    with Child("nori-bus", "replay", path, "--loop", "--topic", "*/camera/*", *bus_flags) as replay:
        take(heard, 5)
        rig.client(node).publish_state([1, 2])
        assert "arm1 is live" in replay.finish(1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_loop_even_in_a_background_job(heard, bus_flags, number):
    with as_background_jobs():
        player = Child("nori-bus", "replay", SAMPLE, "--loop", *bus_flags)
    with player:
        player.until(lambda: heard.get(0.1))
        assert player.stop(number) == 0 and "Stopped" in player.log


def test_what_cannot_be_played_is_refused(rig, node, bus_flags):
    with refused("bad_setting", "arm2"):
        run("replay", SAMPLE, "--remap", "arm2=replay", *bus_flags)
    with refused("bad_setting", "cannot become"):
        run("replay", SAMPLE, "--remap", "arm1/camera/wrist=arm1/actions", "--topic", "*/wrist", *bus_flags)
    with refused("bad_input", "--check"):
        run("replay", SAMPLE, "--topic", "*/calls", *bus_flags)
    with refused("forbidden", "admin key"):
        run("replay", SAMPLE, "--node", node.address, "--keys", rig.bundle("ops", "viewer"))
