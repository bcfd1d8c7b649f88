"""Ages, silence and resumes, decided from numbers. No ROS."""

import numpy as np
import pytest

from nori_bridges.ros2 import cdr
from nori_bridges.ros2.live.orders import Announced
from nori_bridges.ros2.live.senses import Senses
from nori_bridges.ros2.map import Entry, Map
from nori_bridges.ros2.stamps import Stamps
from tests.bridges.ros2.bags import START_S, header, image, serialised
from tests.support.bus import refused


def ages_s(messages, mode="auto", stamps=None):
    """Each message is its stamp and its arrival. The wall clock is START_S ahead of ours."""
    stamps = stamps or Stamps(mode)
    ages = [now_s - stamps.captured_s("/t", (), stamp_s, now_s, START_S + now_s) for stamp_s, now_s in messages]
    return pytest.approx(ages, abs=2e-3)


def test_on_our_own_clock_a_stamp_is_believed_however_old_it_gets():
    assert ages_s([(START_S + 0.9, 1), (START_S + 1.1, 1.5), (START_S - 100, 2)]) == [0.1, 0.4, 102]


@pytest.mark.parametrize("offset_s", [-3600, -5, 0.3, 86400, 50 - START_S])
def test_on_another_hosts_clock_only_a_backlog_is_age(offset_s):
    times_s = [(1, 1.02), (1.1, 1.11), (1.2, 1.51), (1.3, 2.31)]
    assert ages_s([(START_S + offset_s + sent_s, now_s) for sent_s, now_s in times_s]) == [0, 0, 0.3, 1]


def test_on_another_hosts_clock_an_older_stamp_is_late_unless_the_clock_was_plainly_set():
    assert ages_s([(500, 1), (497, 1.1), (500.2, 1.2), (10, 1.3)]) == [0, 3.1, 0, 0]


def test_a_repeated_stamp_is_no_newer_and_none_is_the_arrival():
    assert ages_s([(7, 1), (7, 2), (0, 3), (0, 4)]) == [0, 1, 0, 0]
    assert ages_s([(7, 1), (7, 2)], "ignore") == [0, 0]
    assert ages_s([(START_S, 1), (START_S + 1, 2)], "foreign") == [0, 0]


def test_simulated_time_is_turned_into_ours_at_its_own_pace():
    stamps = Stamps("auto")
    for step in range(101):
        stamps.simulated.hear(50 + step * 0.01, step * 0.04)
    assert ages_s([(50.9, 4), (51.0, 4), (51.005, 4.01), (40, 4)], stamps=stamps) == [0.4, 0, 0, 14]
    assert stamps.simulated.pace == pytest.approx(0.25) and not stamps.offsets_s
    stamps.simulated.hear(51.0, 9)  # paused
    assert ages_s([(51.0, 9)], stamps=stamps) == [5]
    stamps.simulated.hear(0.5, 10)  # reset
    assert ages_s([(0.5, 10.1)], stamps=stamps) == [0.1]


class Robot:
    def __init__(self, *topics):
        robot_map = Map(state=tuple(Entry(topic=topic) for topic in topics), cameras={"wrist": "/wrist"})
        self.senses = Senses(robot_map, {**dict.fromkeys(topics, cdr.JOINT_STATE), "/wrist": cdr.IMAGE})

    def joints(self, now_s, topic="/joint_states", **pose):
        self._say(topic, cdr.JOINT_STATE, {"name": list(pose), "position": list(pose.values())}, now_s)

    def frame(self, now_s, encoding="mono8"):
        self._say("/wrist", cdr.IMAGE, image(encoding, np.ones((2, 2), np.uint8)), now_s)

    def _say(self, topic, type_name, fields, now_s):
        data = serialised(type_name, header(START_S + now_s - 0.01) | fields)
        self.senses.take(topic, data, now_s, START_S + now_s)


def test_joints_merge_by_name_and_the_oldest_gives_the_age():
    robot = Robot("/joint_states")
    assert robot.senses.problems(0) == ["/joint_states has said nothing", "/wrist has said nothing"]
    robot.joints(1.0, Jaw=3.0)
    robot.joints(1.1, lift=2.0, pan=1.0)
    robot.frame(1.1)
    robot.senses.settle(["pan"])
    robot.joints(1.15, pan=1.5, lift=2.5, newcomer=9.0)
    reading = robot.senses.reading(1.2)
    assert list(reading.state.items()) == [("pan", 1.5), ("Jaw", 3.0), ("lift", 2.5)]
    assert (reading.state_captured_s, reading.captured_s["wrist"]) == pytest.approx((0.99, 1.09), abs=1e-4)
    assert list(reading.images) == ["wrist"] and not robot.senses.reading(1.2).images
    with refused("stale_input", "/joint_states has said nothing of Jaw for 0.3 s"):
        robot.senses.reading(1.3)


def test_a_camera_that_gives_only_bad_frames_is_silent_and_says_why():
    robot = Robot("/joint_states")
    robot.frame(1.0)
    robot.frame(1.2, "rgb8")
    robot.joints(1.2, pan=0.0)
    assert not robot.senses.problems(1.3)
    robot.joints(1.6, pan=0.0)
    with refused("stale_input", "a message on /wrist cannot be used", "2x2 rgb8"):
        robot.senses.reading(1.6)


def test_one_joint_on_two_topics_is_never_a_mixture():
    robot = Robot("/leader", "/follower")
    robot.frame(1)
    robot.joints(1, "/leader", pan=1.0)
    robot.joints(1, "/follower", pan=2.0)
    with refused("stale_input", "pan is on both /leader and /follower", "prefix"):
        robot.senses.reading(1)


def test_a_resume_knows_only_the_stops_announced_a_second_before():
    announced = Announced()
    for step in range(100):
        announced.note(["old"] if step < 96 else ["new"], step / 4)
    assert (announced.known(24.9), announced.known(25.0), Announced().known(5)) == (["old"], ["new"], ())
