"""Publishers on a simulated link whose round trip and width change, with one queue for all, as a router has."""

import heapq
import random
import statistics
from itertools import count, pairwise

import pytest

from nori_bus import Image, Message
from nori_bus.client.flow import Flow
from nori_bus.wire.messages import Ping
from nori_bus.wire.outbox import Outbox

FRAME, CAMERAS, STEP_S = Image("raw", 1, 1, b"abc"), 3, 1 / 600


def stream(link, seconds, *, frame_bytes=60_000, robots=1, jitter_s=0.0):
    """`link(now_s)` gives Mbit/s and the round trip. Returns each frame's arrival time and its age beyond the way."""
    outboxes = [Outbox(0, 4096) for _ in range(robots)]
    flows = [Flow(outbox, link(0.0)[1]) for outbox in outboxes]
    answers, order, arrivals, jitter = [], count(), [], random.Random(0)
    free_s = answered_s = 0.0
    for step in range(int(seconds / STEP_S)):
        now_s = step * STEP_S
        while answers and answers[0][0] <= now_s:
            heapq.heappop(answers)[2](now_s)
        for robot, (outbox, flow) in enumerate(zip(outboxes, flows, strict=True)):
            if (step + 7 * robot) % 20 == 0:
                outbox.put(Message(topic="a/state", sender="", seq=0, captured_s=now_s), 200)
                for camera in range(CAMERAS):
                    frame = Message(topic=f"a/camera/{camera}", sender="", seq=0, captured_s=now_s, image=FRAME)
                    outbox.put(frame, frame_bytes)
            for message in flow.take(now_s, 0.0):
                megabits_per_s, round_trip_s = link(now_s)
                is_frame = isinstance(message, Message) and message.image
                free_s = max(free_s, now_s) + (frame_bytes if is_frame else 200) * 8e-6 / megabits_per_s
                answered_s = max(answered_s, free_s + round_trip_s + jitter.uniform(0, jitter_s))
                if not isinstance(message, Message) or message.ack:
                    note = flow.note_ack if isinstance(message, Message) else flow.note_pong
                    heapq.heappush(answers, (answered_s, next(order), note))
                if is_frame:
                    arrivals.append((free_s, free_s - message.captured_s))
    return arrivals


def between(arrivals, start_s, end_s):
    """Frames a second, and the median and greatest wait."""
    waits_s = [wait_s for at_s, wait_s in arrivals if start_s <= at_s < end_s]
    return len(waits_s) / (end_s - start_s), statistics.median(waits_s), max(waits_s)


@pytest.mark.parametrize("frame_bytes", [3000, 60_000])
@pytest.mark.parametrize(
    ("before_s", "after_s"), [(0.001, 0.05), (0.001, 0.3), (0.001, 1), (0.3, 0.45), (0.5, 1), (1, 0.001), (1, 1)]
)
def test_a_wide_link_carries_every_frame_soon_after_its_round_trip_changes(before_s, after_s, frame_bytes):
    arrivals = stream(lambda now_s: (200, before_s if now_s < 6 else after_s), 13, frame_bytes=frame_bytes)
    assert between(arrivals, 4, 6)[0] > 88
    assert between(arrivals, 6.7 + 3 * after_s, 13)[0] > 87
    gaps_s = [later[0] - earlier[0] for earlier, later in pairwise(arrivals) if earlier[0] > 5]
    assert max(gaps_s) < after_s + 0.25


def test_a_round_trip_that_creeps_up_is_followed():
    arrivals = stream(lambda now_s: (200, 0.001 + now_s / 20), 16)
    assert between(arrivals, 2, 16)[0] > 70


@pytest.mark.parametrize(("round_trip_s", "jitter_s"), [(0.01, 0.03), (0.3, 0.1)])
def test_jitter_is_not_taken_for_a_queue(round_trip_s, jitter_s):
    assert between(stream(lambda now_s: (200, round_trip_s), 10, jitter_s=jitter_s), 4, 10)[0] > 70


@pytest.mark.parametrize("round_trip_s", [0.001, 0.1, 0.5, 1])
@pytest.mark.parametrize(("megabits_per_s", "frame_bytes"), [(20, 60_000), (1, 3000)])
def test_a_narrow_link_is_well_used_and_no_backlog_stands(megabits_per_s, frame_bytes, round_trip_s):
    arrivals = stream(lambda now_s: (megabits_per_s, round_trip_s), 25, frame_bytes=frame_bytes)
    frames_per_s, usual_wait_s, _ = between(arrivals, 12, 25)
    assert frames_per_s > 0.75 / 0.024
    assert usual_wait_s < 0.15


@pytest.mark.parametrize(
    ("before", "after"), [((200, 0.001), (10, 0.001)), ((20, 1), (20, 0.001)), ((200, 0.3), (20, 0.3))]
)
def test_no_backlog_stays_when_a_link_gets_narrower_or_shorter(before, after):
    arrivals = stream(lambda now_s: before if now_s < 8 else after, 20)
    assert between(arrivals, 14, 20)[1] < 0.15


@pytest.mark.parametrize(("robots", "link"), [(2, (20, 0.002)), (3, (20, 0.01)), (5, (50, 0.1))])
def test_robots_that_share_a_narrow_link_do_not_take_each_others_frames_for_distance(robots, link):
    frames_per_s, _, longest_wait_s = between(stream(lambda now_s: link, 20, robots=robots), 10, 20)
    assert frames_per_s > 0.8 * link[0] / 0.48
    assert longest_wait_s < 0.15


def test_a_large_frame_now_and_then_is_never_held_for_a_pause():
    outbox = Outbox(0)
    flow = Flow(outbox, 0.001)
    for now_s in (1.013 * turn for turn in range(100)):
        outbox.put(Message(topic="a/camera/0", sender="", seq=0, captured_s=now_s, image=FRAME), 2**20)
        *pings, frame = flow.take(now_s, 0.0)
        assert frame.captured_s == now_s and pings in ([], [Ping()])
        flow.note_pong(now_s + 0.001)
        flow.note_ack(now_s + 0.05)


def test_only_the_answer_to_a_ping_behind_the_last_message_confirms_it():
    outbox = Outbox(0)
    flow = Flow(outbox, 0.001)
    assert flow.is_confirmed and flow.ask_to_confirm(0.0) == []
    for seq in (1, 2):
        outbox.put(Message(topic="a/count", sender="", seq=seq, captured_s=0.0, data=seq), 100)
        assert len(flow.take(0.0, 0.0)) == 1
        assert flow.ask_to_confirm(0.0) == [Ping()] and flow.ask_to_confirm(0.0) == []
    flow.note_pong(0.001)
    assert not flow.is_confirmed
    flow.note_pong(0.001)
    assert flow.is_confirmed and flow.ask_to_confirm(0.001) == []
