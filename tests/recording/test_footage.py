"""Which ticks of which recordings become which episodes of a dataset."""

import pytest
from msgspec.structs import replace

from nori_bus.recording.export.footage import Choice, Footage
from nori_bus.recording.export.samples import ACTION, STATE
from tests.support.bus import refused
from tests.support.datasets import APPROACH, HOLD, HUMAN, NAMES, POLICY, STOP, Ticks
from tests.support.recordings import SAMPLE, read, write
from tests.support.runs import FIRST_RELEASE_FLIGHT, FIRST_RELEASE_RUN


def footage(*paths, **choice):
    return Footage(paths, Choice(**choice), lambda done: None)


def takes(*paths, fps=None, **choice):
    made = footage(*paths, **choice)
    return [(take.episode, list(take.rows)) for take in made.takes(made.clips[0].streams, fps or made.fps())]


def ticks(*paths, **options):
    """By episode. Each frame must have its own tick's action."""
    rows = [rows for _, rows in takes(*paths, **options)]
    assert all(row.values[ACTION].values[0] == 100 + row.values[STATE].values[0] for take in rows for row in take)
    return [[int(row.values[STATE].values[0]) for row in take] for take in rows]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def test_episodes_are_chosen_by_their_latest_mark_and_by_number(path):
    run = Ticks().episode(True).episode(False).episode(None).episode(True).mark(True, discarded=True)
    run.episode(False).mark(True).write(path)

    def first_ticks(**choice):
        return [take[0] for take in ticks(path, **choice)]

    assert ticks(path) == [[*range(first, first + 4)] for first in (0, 7, 14, 28)]
    assert first_ticks(outcomes=["success"]) == [0, 28]
    assert first_ticks(outcomes=["failure", "unmarked"]) == [7, 14]
    assert first_ticks(numbers=[2, 4, 5], outcomes=["success"]) == [28]
    assert first_ticks(patterns=["arm1/state", "arm1/actions"], end=0.85) == [0, 7, 14]
    assert footage(path).remarks == ["discarded episodes are left out: 1 of 5"]
    with refused("bad_input", "1 discarded"):
        footage(path, numbers=[4])
    with refused("bad_setting", "no episode 6"):
        footage(path, numbers=[1, 6])
    with refused("bad_input", "nobody took over"):
        footage(path, only_corrections=True)


def test_a_pause_is_cut_out_and_motion_that_nobody_drove_ends_an_episode(path):
    joined = (HOLD, 2), (POLICY, 2), (HOLD, 2), (POLICY, 1), (HOLD, 3, "pause"), (HUMAN, 2), (HOLD, 2), (HUMAN, 1)
    broken = (HOLD, 2, "handback"), (POLICY, 2), (APPROACH, 5), (HUMAN, 3), (STOP, 2), (HOLD, 1), (POLICY, 2)
    Ticks().episode(True, *joined, *broken).write(path)
    assert ticks(path) == [[2, 3, 4, 5, 6, 10, 11, 14, 17, 18], [24, 25, 26], [30, 31]]
    assert [row.role for row in takes(path)[0][1]] == ["policy"] * 5 + ["human"] * 3 + ["policy"] * 2
    assert ticks(path, only_corrections=True) == [[10, 11, 14], [24, 25, 26]]
    assert {row.task for _, rows in takes(path) for row in rows} == {"reach"}


@pytest.mark.parametrize("states_its_rate", [True, False])
def test_late_ticks_change_neither_the_rate_nor_the_speed(path, states_its_rate):
    run = Ticks(rate_hz=30 if states_its_rate else None, size=(2, 2))
    run.period_s, run.observe_s = 1 / 27, 0.03  # so each action is nearer to the next tick's state than to its own
    run.episode(True, (POLICY, 270)).write(path)
    (made,) = ticks(path)
    assert (footage(path).fps(), sorted(set(made))) == (30, [*range(270)])
    assert len(made) == pytest.approx(300, abs=1)


def test_readings_from_before_the_start_are_in_no_episode(path):
    run = Ticks()
    for _ in range(10):
        run.now_s += run.period_s
        run.say("state", state=dict.fromkeys(NAMES, -1))
    assert ticks(run.episode(True).write(path)) == [[0, 1, 2, 3]]


def test_a_slow_state_repeats_and_costs_no_action(path):
    run = Ticks().episode(True, (POLICY, 31))
    run.messages = [one for one in run.messages if not one.state or one.state.values[0] % 3 == 0]
    ((_, rows),) = takes(run.write(path))
    assert [row.values[ACTION].values[0] - 100 for row in rows] == [*range(31)]


def test_deltas_are_neither_repeated_nor_resampled(path):
    run = Ticks(action_kinds={"a": "delta"})
    run.period_s = 1 / 27
    run.episode(True, (POLICY, 54)).write(path)
    assert ticks(path) == [[*range(54)]]
    with refused("bad_setting", "deltas at 30 Hz"):
        ticks(path, fps=15)


def test_chunks_of_deltas_keep_their_own_rate(path):
    calls = read(SAMPLE, "arm1/calls")[:3]
    for stored in calls:
        stored.call.chunk.meta = replace(stored.call.chunk.meta, action_kinds={"*": "delta"})
    assert footage(write(path, calls)).fps() == 15
    with refused("bad_setting", "deltas at 15 Hz"):
        takes(path, fps=30)


def test_an_episode_in_several_files_is_exported_once_and_whole(tmp_path):
    run = Ticks().episode(False, (POLICY, 30)).episode(True, (POLICY, 30)).mark(True, discarded=True)
    parts = {"a": slice(45), "b": slice(45, 150), "c": slice(150, None), "flight": slice(30, 75)}
    paths = [run.write(tmp_path / f"{name}.mcap", part) for name, part in parts.items()]
    other = Ticks("run2", start_s=60).episode(True).write(tmp_path / "next.mcap")
    assert ticks(other, *reversed(paths), paths[0]) == [[*range(30)], [*range(4)]]
    assert [episode.outcome for episode, _ in takes(other, *paths)] == ["failure", "success"]


@pytest.mark.parametrize(
    ("status", "words"),
    [({"rate_hz": 50}, "30, 50 Hz"), ({"units": "radians"}, "different units"), ({"robot_type": "koch"}, "koch")],
)
def test_recordings_that_do_not_belong_together_are_refused(tmp_path, status, words):
    one = Ticks(units="degrees").episode(True).write(tmp_path / "a.mcap")
    other = Ticks("run2", 60, **status).episode(True).write(tmp_path / "b.mcap")
    with refused("bad_input", words):
        footage(one, other).fps()
        footage(one, other).robot_type()


def test_the_first_releases_files_alone_and_together():
    def outline(*paths):
        return [(episode.number, episode.outcome, len(rows)) for episode, rows in takes(*paths)]

    whole = [(1, "success", 43), (2, "unmarked", 20), (3, "unmarked", 41)]
    assert outline(FIRST_RELEASE_RUN) == outline(FIRST_RELEASE_FLIGHT, FIRST_RELEASE_RUN) == whole
    assert outline(FIRST_RELEASE_FLIGHT) == [(1, "unmarked", 43), (2, "unmarked", 20)]
    assert (footage(FIRST_RELEASE_RUN).fps(), footage(FIRST_RELEASE_RUN).robot_type()) == (30, None)
