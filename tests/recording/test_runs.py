"""Episodes, ticks and events, from every kind of recording."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_bus.recording.clock import ClockTime
from nori_bus.recording.episodes import distinct
from nori_bus.recording.reader import Entry, Recording
from nori_bus.recording.runs import RunReader, read_runs
from tests.support.recordings import START_S, read, run, stream, write
from tests.support.runs import FIRST_RELEASE_FLIGHT, FIRST_RELEASE_RUN, Script, in_zone


def episodes(*paths):
    return distinct(episode for path in paths for one in read_runs(Recording(path)) for episode in one.episodes)


def episodes_in(messages):
    reader = RunReader()
    for message in messages:
        reader.add(Entry(0.0, message, False))
    return [episode for one in reader.runs() for episode in one.episodes]


def test_the_first_release_gives_what_its_robot_logged():
    found = episodes(FIRST_RELEASE_RUN)
    assert [(e.outcome, e.starved_ticks) for e in found] == [("success", 0), ("unmarked", 16), ("unmarked", 0)]
    assert [round(e.duration_s, 2) for e in found] == [1.47, 1.82, 1.83]
    assert {(e.task, e.checkpoint[:11]) for e in found} == {("reach the dot", "sha256:7c82")}


def test_a_flight_record_has_episodes_without_marks_and_adds_none_to_its_run():
    found = episodes(FIRST_RELEASE_FLIGHT)
    assert [(e.outcome, e.starved_ticks, e.task) for e in found] == [("unmarked", n, "reach the dot") for n in (0, 16)]
    both = episodes(FIRST_RELEASE_FLIGHT, FIRST_RELEASE_RUN, FIRST_RELEASE_FLIGHT)
    assert [(e.outcome, e.starved_ticks) for e in both] == [("success", 0), ("unmarked", 16), ("unmarked", 0)]


def test_a_torn_file_gives_the_episodes_before_the_tear(tmp_path):
    script = Script()
    for _ in range(20):
        script.episode(True, ticks=9)
    whole = script.write(tmp_path / "whole.mcap").read_bytes()
    (torn := tmp_path / "torn.mcap").write_bytes(whole[: len(whole) // 2])
    (found,) = read_runs(recording := Recording(torn))
    assert 5 < len(found.episodes) < 15 and "torn" in recording.faults[0]
    assert {episode.outcome for episode in found.episodes[:-1]} == {"success"}


def test_the_time_between_episodes_is_in_none_and_a_later_mark_does_not_move_the_end(tmp_path):
    script = Script().episode(None, ticks=10)
    script.ticks(10, "returning")
    script.ticks(10, by="human")
    script.event("fault")
    script.mark(False, note="slipped")
    script.number += 1
    script.ticks(3)
    script.event("takeover")
    script.ticks(4, by="human")
    script.ticks(2, "holding", starved=True)
    script.mark(True)
    (found,) = read_runs(Recording(script.write(tmp_path / "run.mcap")))
    first, second = found.episodes
    assert (first.outcome, first.note, first.faults, second.takeovers, second.starved_ticks) == (
        "failure",
        "slipped",
        0,
        1,
        2,
    )
    assert [found.episode_at(START_S + time_s) for time_s in (0, 0.5, 2.5, 3.5, 9)] == [None, first, None, second, None]
    assert [found.doing_at(START_S + time_s).by for time_s in (0.55, 1.55, 3.55)] == ["policy", "none", "human"]


def test_runs_at_the_same_time_under_one_name_are_not_merged():
    scripts = [Script(name).episode(True) for name in ("one", "two")]
    assert len(distinct(episodes_in(scripts[0].messages + scripts[1].messages))) == 2


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 32), max_size=4), st.integers(0, 32), st.randoms(use_true_random=False))
def test_however_a_run_is_split_or_repeated_each_episode_counts_once(cuts, repeated_from, random):
    script = Script()
    for _ in range(4):
        script.episode(None, ticks=5, faults=1, takeovers=0, starved_ticks=0)
        script.ticks(1, "holding")
        script.mark(script.number % 2 == 0, faults=1, takeovers=0, starved_ticks=0)
    bounds = [0, *sorted(cuts), 32]
    parts = [script.messages[a:b] for a, b in pairwise(bounds)] + [script.messages[repeated_from:]]
    random.shuffle(parts)
    found = distinct(episode for part in parts for episode in episodes_in(part))
    assert [(e.number, e.success, e.faults) for e in found] == [(n, n % 2 == 0, 1) for n in (1, 2, 3, 4)]


def test_data_of_another_shape_is_passed_over(tmp_path):
    script = Script().episode(True)
    for data in (3, {"episode": "one"}, {"episode": 1, "score": 7}, {"episode": 1, "duration_s": float("nan")}):
        for topic in ("episodes", "motion", "events", "chunks"):
            script.say(topic, data)
    (found,) = read_runs(Recording(script.write(tmp_path / "run.mcap")))
    assert ([episode.outcome for episode in found.episodes], found.bad_marks) == (["success"], 4)


@in_zone("CET-1")
def test_info_lists_events_in_local_time():
    lines = run("info", FIRST_RELEASE_RUN, "--events", "--from", "20:31:10", "--to", "19:31:11Z").stdout.splitlines()
    assert [line.split()[1:5:3] for line in lines[1:]] == [["20:31:10.152", "stop"], ["20:31:10.455", "resume"]]
    events = json.loads(run("info", FIRST_RELEASE_RUN, "--events", "--json").stdout)["events"]
    assert [event["kind"] for event in events[:5]] == ["episode", "outcome", "episode", "starved", "stop"]
    assert events[4]["time"].endswith("+01:00") and events[4]["text"].endswith("a cable is in the way")


def test_an_event_cannot_steer_the_terminal(tmp_path):
    (script := Script()).event("stop", "\x1b[2J\nforged")
    assert run("info", script.write(tmp_path / "run.mcap"), "--events").stdout.endswith("\\x1b[2J\\nforged\n")


@pytest.mark.parametrize(
    ("text", "start", "hours", "expected"),
    [
        ("14:03", "2026-03-01 14:03:30", 1, "2026-03-01 14:03:00"),
        ("0:10", "2026-03-01 23:50:00", 1, "2026-03-02 00:10:00"),
        ("23:45", "2026-03-02 00:05:00", 1, "2026-03-01 23:45:00"),
        ("22:00", "2026-03-01 08:00:00", 15, "2026-03-01 22:00:00"),
        ("2026-03-03t09:00:05", "2026-03-01 08:00:00", 72, "2026-03-03 09:00:05"),
        ("12:00:00.25-02:00", "2026-03-01 14:00:00", 2, "2026-03-01 15:00:00.25"),
        ("02:30", "2026-10-25 01:20:00Z", 1, "2026-10-25 01:30:00Z"),  # the second 02:30 of that night
    ],
)
@in_zone("CET-1CEST,M3.5.0,M10.5.0/3")
def test_a_clock_time_is_the_one_in_the_recording_or_nearest_to_it(text, start, hours, expected):
    start_s, expected_s = (ClockTime.parse(dated).unix_s(0, 0) for dated in (start, expected))
    assert ClockTime.parse(text).unix_s(start_s, start_s + hours * 3600) == expected_s


@pytest.mark.parametrize("is_torn", [False, True])
@in_zone("UTC0")  # START_S is 08:00:00
def test_cut_takes_clock_times(tmp_path, is_torn):
    path = write(tmp_path / "run.mcap", stream(50))
    path.write_bytes(path.read_bytes()[: -20 if is_torn else None])
    run("cut", path, out := tmp_path / "cut.mcap", "--topic", "*", "--from-s", "08:00:01", "--to-s", "8:00:01.95")
    assert [message.state.values[0] for message in read(out, "arm1/state")] == list(range(10, 20))


@pytest.mark.parametrize("text", ["25:00", "14:3", "14:03 pm", "2026-02-30 10:00", "0001-01-01 00:00", "nan", "-1"])
def test_what_is_no_time_is_refused(tmp_path, text):
    assert "--from" in run("cut", FIRST_RELEASE_RUN, tmp_path / "cut.mcap", "--from", text, status=2).stderr
