"""Episodes, the operator's keys, and the ways a run can end."""

from dataclasses import replace

import numpy as np
import pytest

from nori_bus.robot.control.report import EventLog
from nori_bus.robot.operator.console import Console
from nori_bus.robot.operator.episodes import Episodes
from nori_bus.wire.messages import Stop
from tests.robot.bench import JOINTS, Bench, policy, profile_for, ramp


class Operator(Console):
    """At each time in the script, types a string or calls a function."""

    def __init__(self, clock, script):
        super().__init__()
        self._clock, self._script = clock, sorted(script.items())

    def keys(self):
        assert self._clock() < 60, "the run never ended"
        if not self._script or self._clock() < self._script[0][0]:
            return ""
        _, deed = self._script.pop(0)
        return deed if isinstance(deed, str) else deed() or ""


class Sitting(Bench):
    def __init__(self, rest=-20, **options):
        super().__init__(**{"profile": profile_for(JOINTS, rest=rest), "toy": {"pose": {"lift": 3}}, **options})
        self.terminal, self.options = None, {}

    def run(self, script, waits=True, is_unattended=False, **limits):
        self.console = Operator(self.clock, script)
        self.console.terminal = self.terminal
        options = {"waits_for_enter": waits, "is_unattended": is_unattended, **self.options}
        run = Episodes(self.loop, self.policy, self.console, **options)
        self.outcomes, self.is_at_rest = run.outcomes, run.run(**limits)
        self.has_given_up = run.has_given_up
        return self

    def at(self, time_s):
        return next(tick for tick in self.ticks if tick.now_s >= time_s)


def test_nothing_is_sent_before_enter_and_an_enter_typed_ahead_does_not_count():
    sitting = Sitting().run({0: "\n", 1: "x\n", 2: "h", 3: "\n", 4: "q"})
    assert next(tick.now_s for tick in sitting.ticks if tick.sent) == pytest.approx(3, abs=0.1)
    assert sitting.at(3.9).motion == "playing"


def test_quitting_before_the_start_moves_nothing_and_keeps_torque():
    sitting = Sitting().run({1: "q"})
    assert (sitting.toy.commands, sitting.is_at_rest) == ([], False)


def test_a_normal_exit_returns_slowly_to_rest_before_torque_may_go():
    sitting = Sitting().run({}, waits=False, episodes=1, episode_s=2)
    way_back = sitting.sent(ticks=[tick for tick in sitting.ticks if tick.motion == "returning"])
    assert way_back[0] > 50 and np.abs(np.diff(way_back)).max() <= 2.001
    assert sitting.is_at_rest and sitting.toy.pose["lift"] == pytest.approx(-20)


def test_with_no_rest_pose_it_returns_to_its_start_and_keeps_torque():
    sitting = Sitting(rest=None).run({2: "q"}, waits=False)
    assert (sitting.sent()[-1], sitting.is_at_rest) == (pytest.approx(3), False)


def test_a_key_on_the_way_to_rest_stops_the_arm_with_torque_on():
    sitting = Sitting().run({2: "q", 2.3: " "}, waits=False)
    assert (sitting.ticks[-1].motion, sitting.is_at_rest) == ("stopped", False)


def test_an_arm_that_does_not_get_to_rest_keeps_torque():
    sitting = Sitting()
    sitting.run({2: "q", 3.1: lambda: sitting.toy.stuck.update(lift=-5)}, waits=False)
    assert (sitting.sent()[-1], sitting.is_at_rest) == (pytest.approx(-20), False)


def test_a_stopped_robot_does_not_move_to_rest():
    sitting = Sitting().run({1: " ", 2: "q"}, waits=False)
    assert not sitting.is_at_rest and "returning" not in {tick.motion for tick in sitting.ticks}


def test_a_signal_ends_the_run_with_a_hold():
    sitting = Sitting()
    sitting.run({1: lambda: setattr(sitting.console, "exit_signal", "SIGTERM")}, waits=False)
    assert [kind for kind, _ in sitting.toy.commands[-2:]] == ["apply", "hold"]
    assert (sitting.ticks[-1].save, sitting.is_at_rest) == ("stopped by SIGTERM", False)


def test_a_driver_that_fails_for_good_is_held_until_the_operator_quits():
    sitting = Sitting()
    sitting.run({1: lambda: setattr(sitting.toy, "observe", lambda: 1 / 0), 3: "q"}, waits=False)
    assert sitting.toy.commands[-1][0] == "hold" and "ZeroDivisionError" in sitting.latch.stop.reason
    assert not sitting.is_at_rest


def test_any_key_stops_and_one_calm_enter_resumes():
    hammering = {1 + at / 10: "\n" for at in range(20)}
    sitting = Sitting().run({**hammering, 4.5: "\n", 6: "z", 8: "\n\n", 9: "q"}, waits=False)
    assert {tick.motion for tick in sitting.ticks if 1.1 < tick.now_s < 4.5 or tick.now_s > 6.1} == {"stopped"}
    assert sitting.at(5.5).motion == "playing"


def test_an_enter_that_comes_just_after_someone_elses_stop_does_not_undo_it():
    sitting = Sitting()
    sitting.run({2: lambda: setattr(sitting.latch, "stop", Stop(id="1", by="ada")), 2.3: "\n", 4: "q"}, waits=False)
    assert sitting.said("resume") == []


def test_between_episodes_the_operator_goes_back_changes_the_task_and_marks_success():
    script = {1: "\n", 2: "s", 3: "h", 5: "t", 5.1: "stirr\x7f é", 5.2: "\n", 6: "\n", 9: "n", 10: "q"}
    sitting = Sitting().run(script, episode_s=2)
    assert sitting.at(2.9).sent["lift"] > 20 and sitting.at(5).sent["lift"] == pytest.approx(3)
    assert (sitting.at(1.5).played[""].task, sitting.at(7).played[""].task) == ("", "stir é")
    assert [outcome.success for outcome in sitting.outcomes] == [True, False]
    marks = [(data["episode"], data["success"]) for data in sitting.nodes.bus.data["episodes"]]
    assert marks == [(1, True), (2, None), (2, False)]


def test_unattended_episodes_each_begin_at_the_start_pose_and_a_stop_does_not_use_up_their_time():
    sitting = Sitting()
    sitting.run({0.5: " ", 5: sitting.latch.resume_here}, waits=False, episodes=2, episode_s=1)
    assert next(tick.sent["lift"] for tick in sitting.ticks if tick.episode == 2) == pytest.approx(3)
    assert sitting.at(5.3).motion == "playing" and sitting.at(5.3).episode == 1


def test_f_saves_the_flight_record_and_does_not_stop():
    sitting = Sitting().run({1: "f", 2: "q"}, waits=False)
    assert [tick.motion for tick in sitting.ticks if tick.save] == ["playing"]


def test_a_repeated_warning_is_logged_now_and_then_and_hides_no_other(monkeypatch):
    lines, sitting = [], Sitting()
    monkeypatch.setattr("nori_bus.robot.control.report.log.log", lambda level, form, *parts: lines.append(form % parts))
    sitting.nodes.tamper = lambda chunk: chunk.warnings.append("the state is \x1b[31modd")
    sitting.latency_s = 0.8
    sitting.loop.listeners.append(EventLog())
    sitting.run({8: "q"}, waits=False)
    assert [line[:21] for line in lines if "fresh" not in line] == ["the state is \\x1b[31m", "overlap cannot work: "]


def test_a_success_that_the_driver_worked_out_with_numpy_counts():
    sitting = Sitting()
    observe = sitting.toy.observe
    sitting.toy.observe = lambda: replace(observe(), success=np.True_)
    assert sitting.run({}, waits=False, episodes=1).outcomes[0].success is True


def simulation():
    sitting = Sitting()
    sitting.toy.is_real, sitting.toy.reset = False, lambda: True
    return sitting


def test_in_an_unattended_simulation_a_fault_ends_the_episode_as_a_failure():
    sitting = simulation()
    sitting.nodes.runner = policy(lambda observation: ramp(observation) * (np.nan if sitting.loop.episode == 2 else 1))
    sitting.run({}, waits=False, is_unattended=True, episodes=3, episode_s=1)
    assert [outcome.success for outcome in sitting.outcomes] == [None, False, None]
    assert (sitting.report.faults, sitting.latch.stop, sitting.ticks[-2].motion) == (1, None, "playing")


def test_an_unattended_simulation_does_not_end_an_operators_stop_that_comes_with_its_fault():
    sitting = simulation()
    sitting.loop.listeners.append(lambda tick: tick.has("fault") and sitting.latch.stop_here("a person"))
    sitting.run({1: lambda: sitting.toy.stuck.update(lift=np.nan), 1.2: sitting.toy.stuck.clear, 9: "q"}, False, True)
    assert [outcome.success for outcome in sitting.outcomes] == [False]
    assert {tick.motion for tick in sitting.ticks if tick.now_s > 1.1} == {"stopped"}


def test_an_outage_ends_a_fixed_unattended_run_since_nobody_can_resume_it():
    sitting = simulation()
    sitting.run({1: lambda: setattr(sitting.nodes, "runner", None)}, waits=False, is_unattended=True, episodes=3)
    assert ([outcome.success for outcome in sitting.outcomes], sitting.has_given_up) == ([False], True)


@pytest.mark.parametrize(("failures", "faults"), [(1, 0), (4, 1)])
def test_a_reset_that_fails_is_tried_again_and_then_is_a_fault_that_can_be_resumed(failures, faults):
    sitting, divisors = simulation(), iter([0] * failures + [1])
    sitting.toy.reset = lambda: bool(1 / next(divisors))
    sitting.run({4: sitting.latch.resume_here}, waits=False, episodes=2, episode_s=1)
    assert (len(sitting.outcomes), sitting.report.faults) == (2, faults)
    assert all("reset() failed" in text for text in sitting.said("fault"))


def test_enter_starts_an_episode_whatever_became_of_the_node_since_the_last():
    sitting = Sitting()
    runner, kill = sitting.nodes.runner, lambda: setattr(sitting.nodes, "runner", None)
    sitting.run({1: "\n", 2: kill, 3: "s", 20: lambda: setattr(sitting.nodes, "runner", runner), 21: "\n", 23: "q"})
    assert (sitting.at(22).motion, sitting.report.faults) == ("playing", 0)
