"""How the operator marks episodes, as the topic `episodes` tells it."""

import os
from pathlib import Path

import pytest

from tests.robot.test_run import Sitting


@pytest.fixture
def sitting():
    with Path(os.devnull).open("w") as nowhere:
        (sitting := Sitting()).terminal = nowhere.fileno()
        yield sitting


def last_word(sitting, *fields):
    latest = {data["episode"]: data for data in sitting.nodes.bus.data["episodes"]}
    return [tuple(data[field] for field in fields) for data in latest.values()]


def test_the_last_episode_can_be_marked_after_it_timed_out(sitting):
    sitting.run({1: "\n", 9: "S", 10: "\n"}, episodes=1, episode_s=1)
    assert last_word(sitting, "success") == [(True,)]
    assert (sitting.at(9.5).motion, sitting.at(10.2).motion, sitting.is_at_rest) == ("holding", "returning", True)


def test_with_nobody_there_the_last_episode_stays_unmarked_and_the_run_ends(sitting):
    sitting.run({}, waits=False, episodes=1, episode_s=1)
    assert last_word(sitting, "success") == [(None,)] and sitting.is_at_rest


def test_a_score_and_a_note_whose_letters_are_not_taken_for_keys(sitting):
    sitting.run({1: "\n", 3: "7", 4: "c", 5: "=qs d\x1b[Dé", 6: "\n", 7: "c", 8: "x\x1b", 9: "q"}, episode_s=1)
    assert last_word(sitting, "success", "score", "note", "discarded") == [(False, 0.7, "=qs dé", False)]


def test_a_success_replaces_a_partial_score(sitting):
    sitting.run({1: "\n", 3: "7", 4: "s", 9: "q"}, episode_s=1)
    assert last_word(sitting, "success", "score") == [(True, None)]


def test_a_discarded_episode_is_made_up_for_but_only_after_enter(sitting):
    sitting.run({2: "d", 9: "\n", 11: "d", 12: "d", 13: "\n"}, waits=False, episodes=1, episode_s=1)
    assert last_word(sitting, "discarded") == [(True,), (False,)]
    assert (sitting.at(8).episode, sitting.at(9.5).episode) == (1, 2)


@pytest.mark.parametrize("ending", ["q", "signal"])
def test_an_episode_that_is_cut_short_is_unmarked_and_says_what_played(sitting, ending):
    sitting.run({2: "q" if ending == "q" else lambda: setattr(sitting.console, "exit_signal", "SIGINT")}, waits=False)
    assert last_word(sitting, "success", "checkpoint") == [(None, "one")] and sitting.outcomes == []


def test_each_episode_counts_its_own_faults_and_starved_ticks(sitting):
    runner = sitting.nodes.runner
    kill, revive = (lambda value=value: setattr(sitting.nodes, "runner", value) for value in (None, runner))
    sitting.run({1: "\n", 2: kill, 12: revive, 13: "\n", 14: "n", 16: "\n", 17: "s", 18: "q"})
    assert last_word(sitting, "faults", "starved_ticks") == [(1, sitting.report.starved_ticks), (0, 0)]
    assert sum(motion["starved"] for motion in sitting.nodes.bus.data["motion"]) == sitting.report.starved_ticks > 30
