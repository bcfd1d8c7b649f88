"""A moment of each flood, on one node."""

import time

import pytest

from tests.faults import floods
from tests.support.bus import Rig

# How many messages, and hang-ups by the node, it takes to get past the limits that each flood is aimed at.
ENOUGH = {
    floods.topics: (100, 0),
    floods.topic_names: (12_000, 0),
    floods.requests: (600, 0),
    floods.malformed: (3000, 0),
    floods.oversized: (3, 2),
    floods.largest_requests: (8, 0),
    floods.endless_message: (1, 1),
    floods.endless_small_frames: (1, 1),
}
SLOW = (floods.largest_requests, floods.endless_small_frames)


@pytest.fixture(scope="module")
def rig_and_node(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("floods")) as rig:
        yield rig, floods.start_node(rig)


@pytest.mark.parametrize(
    "flood", [pytest.param(one, marks=pytest.mark.slow) if one in SLOW else one for one in floods.FLOODS]
)
def test_memory_stays_bounded_and_another_robot_is_served(rig_and_node, flood):
    def is_enough(elapsed_s, messages, cuts, served):
        assert elapsed_s < 200
        return messages >= ENOUGH[flood][0] and cuts >= ENOUGH[flood][1] and served >= 5

    outcome = floods.withstand(*rig_and_node, flood, is_enough)
    assert outcome.peak_mb - outcome.before_mb < floods.MAY_GROW_BY_MB
    assert outcome.refused == 0
    assert "Traceback" not in outcome.log


def test_a_flood_goes_on_after_a_hang_up_that_follows_unread_replies(rig_and_node):
    def unhurried():
        for frames in floods.oversized():
            time.sleep(0.1)  # for the reply to the one before to come back
            yield frames

    outcome = floods.withstand(*rig_and_node, unhurried, lambda elapsed_s, _, cuts, __: cuts >= 2 or elapsed_s > 60)
    assert outcome.cuts >= 2
