from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nori_bus.node.policies.scheduler import Scheduler


def filled(*calls):
    scheduler = Scheduler()
    for call in calls:
        key, session, deadline_s = call
        scheduler.add(key, session, deadline_s, call)
    return scheduler


def drained(scheduler):
    return list(iter(scheduler.pop, None))


def test_a_round_goes_by_deadline():
    assert [key for key, _, _ in drained(filled(("a", 0, 3), ("b", 0, 1), ("c", 0, 2)))] == ["b", "c", "a"]


def test_short_deadlines_buy_no_second_turn():
    scheduler = filled(("patient", 0, 100), ("urgent", 0, 1))
    assert scheduler.pop()[0] == "urgent"
    scheduler.add("urgent", 0, 2, ("urgent", 0, 2))
    assert [key for key, _, _ in drained(scheduler)] == ["patient", "urgent"]


def test_the_sessions_of_a_key_take_turns():
    order = drained(filled(("k", "x", 1), ("k", "x", 2), ("k", "x", 3), ("k", "y", 9)))
    assert [session for _, session, _ in order] == ["x", "y", "x", "x"]


def test_a_call_that_does_not_fit_the_batch_is_not_passed_over():
    scheduler = filled(("a", 0, 1), ("b", 0, 2))
    assert scheduler.pop(lambda call: call[0] == "b") is None
    assert scheduler.pop()[0] == "a"


def test_a_flood_from_one_key_puts_only_one_call_ahead_of_another():
    scheduler = filled(*[("flood", session, 1) for session in range(100)])
    assert (scheduler.ahead_of("arm", 5), scheduler.ahead_of("flood", 5)) == (1, 100)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.integers(0, 9), st.booleans()), max_size=40))
def test_each_call_comes_once_and_no_key_gets_two_turns_ahead(entries):
    calls = [[key, session, deadline_s] for key, session, deadline_s, _ in entries]
    scheduler = filled(*calls)
    kept = []
    for call, (*_, is_withdrawn) in zip(calls, entries, strict=True):
        scheduler.discard(call[0], call) if is_withdrawn else kept.append(call)
    assert scheduler.waiting == len(kept)
    order = drained(scheduler)
    assert sorted(map(id, order)) == sorted(map(id, kept))
    for at in range(len(order)):
        turns = Counter(call[0] for call in order[:at])
        assert all(turns[order[at][0]] <= turns[later[0]] for later in order[at:])
