"""`nori-bus report`: what the page is given. test_browser.py checks what it shows."""

import base64
import io
import json
import re
import zlib

import numpy as np
import PIL.Image
import pytest
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from nori_bus import Image
from nori_bus.incident import frames, page
from nori_bus.wire.rotations import FORMS
from tests.support.bus import refused, solid
from tests.support.recordings import SAMPLE, read, run, stream, write
from tests.support.runs import FIRST_RELEASE_FLIGHT, FIRST_RELEASE_RUN, Script


class Report:
    def __init__(self, path, folder, *flags):
        self.said = run("report", path, "--html", out := folder / "report.html", *flags).output
        self.data = json.loads(re.search(r'type="application/json">(.*?)</script>', out.read_text())[1])
        self.robot = self.data["robots"][0]
        self.timeline = self.robot["timeline"]
        self.charts = {
            chart["title"]: {line["role"]: self._line(line) for line in chart["lines"]}
            for chart in self.robot["charts"]
        }

    def _line(self, line):
        blocks = (zlib.decompress(base64.b64decode(self.data["numbers"][line[key]])) for key in ("times", "values"))
        steps = (np.frombuffer(block, np.uint8).reshape(4, -1).T.copy().view("<i4")[:, 0] for block in blocks)
        times_ms, values = (np.cumsum(words, dtype=np.int32) for words in steps)
        return times_ms / 1e3, values.view(np.float32)


def moving(rows, **motion):
    """`rows` has the state, the model's action and the executed one of each tick."""
    script = Script()
    script.number = 1
    for state, model, executed in rows:
        script.ticks(1, **motion)
        script.say("state", state=state)
        for topic, data in (("actions/model", model), ("actions/calibrated", model), ("actions", executed)):
            script.say(topic, {name: float(value) for name, value in data.items()})
    return script


@pytest.mark.parametrize("path", [FIRST_RELEASE_RUN, FIRST_RELEASE_FLIGHT])
def test_the_first_releases_files(tmp_path, path):
    report = Report(path, tmp_path)
    assert [band["kind"] for band in report.timeline["driving"]][:6] == ["holding", "policy"] * 2 + [
        "starved",
        "stopped",
    ]
    assert [event["kind"] for event in report.timeline["events"] if event["is_alarm"]] == ["starved", "stop"]
    assert list(report.charts["elbow"]) == ["measured", "model", "executed"]
    states = [dict(zip(one.state.names, one.state.values, strict=True)) for one in read(path, "arm1/state")]
    np.testing.assert_allclose(report.charts["elbow"]["measured"][1], [state["elbow"] for state in states], rtol=2e-5)
    is_flight = path == FIRST_RELEASE_FLIGHT
    assert ("Latency of each chunk, in ms" not in report.charts) == is_flight == bool(report.robot["films"])
    assert ("a cable is in the way" in str(report.data["remarks"])) == is_flight


def test_a_file_of_calls_alone_shows_what_the_model_saw(tmp_path):
    run("cut", SAMPLE, calls := tmp_path / "calls.mcap")
    report = Report(calls, tmp_path)
    assert list(report.charts["gripper"]) == ["measured", "model"]
    assert {film["name"]: len(film["jpegs"]) for film in report.robot["films"]}["wrist (as the model saw it)"] == 3


def test_at_opens_on_the_first_alarm_of_that_minute_and_refuses_another_time(tmp_path):
    for at, expected_s in (("19:31Z", 1.74), ("19:31:10Z", 2.27), ("19:31:12Z", 4.115), ("3", 3)):
        assert Report(FIRST_RELEASE_RUN, tmp_path, "--at", at).data["focus_s"] == pytest.approx(expected_s, abs=0.01)
    for at in ("19:32Z", "19:30Z", "99"):
        with refused("bad_setting", "--at is outside", "runs from 2026-12-2"):
            Report(FIRST_RELEASE_RUN, tmp_path, "--at", at)


def test_a_span_keeps_the_episode_that_it_cuts_into(tmp_path):
    report = Report(FIRST_RELEASE_RUN, tmp_path, "--from", 2, "--to", 3)
    assert [(band["label"], band["kind"]) for band in report.timeline["episodes"]] == [("2", "unmarked")]
    assert [event["kind"] for event in report.timeline["events"]] == ["stop", "resume"]
    times_s, _ = report.charts["elbow"]["executed"]
    assert 2 <= times_s[0] < times_s[-1] <= 3


def test_an_angle_goes_the_shortest_way(tmp_path):
    rows = [[{"yaw": (angle + lead + 180) % 360 - 180} for lead in (0, 8, 4)] for angle in range(170, 190, 2)]
    report = Report(moving(rows, rotations={"yaw": "degrees"}).write(tmp_path / "run.mcap"), tmp_path)
    for role, lead in (("measured", 0), ("model", 8), ("executed", 4)):
        np.testing.assert_allclose(report.charts["yaw"][role][1], np.arange(170, 190, 2) + lead, atol=0.01)


def test_a_quaternion_of_either_sign_is_one_rotation(tmp_path):
    def quaternion(degrees, sign):
        return dict(zip("xyzw", sign * Rotation.from_euler("z", degrees, degrees=True).as_quat(), strict=True))

    rows = [[quaternion(at, (-1) ** at), quaternion(at + 10, -1), quaternion(at, 1)] for at in range(9)]
    report = Report(moving(rows, rotations={"x+y+z+w": "quaternion"}).write(tmp_path / "run.mcap"), tmp_path)
    assert all((values > 0.9).all() for _, values in report.charts["w"].values())
    angles = report.charts["x+y+z+w: angle from the measured rotation, in degrees"]
    np.testing.assert_allclose([angles["model"][1], angles["executed"][1]], [[10] * 9, [0] * 9], atol=0.01)


def test_deltas_and_velocities_are_not_drawn_against_positions(tmp_path):
    script = moving(
        [[{"x": 5, "base": 1}, {"x": 5.1, "base": 2}, {"x": 0.1, "base": 2}]] * 3,
        action_kinds={"x": "delta", "base": "velocity"},
    )
    charts = Report(script.write(tmp_path / "run.mcap"), tmp_path).charts
    assert {title: list(lines) for title, lines in charts.items() if "ms" not in title} == {
        "x": ["measured", "model"],
        "x (delta)": ["executed"],
        "base": ["measured"],
        "base (velocity)": ["model", "executed"],
    }


def test_a_long_run_keeps_spikes_gaps_and_all_around_a_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_POINTS", 1000)
    monkeypatch.setattr(frames, "MAX_BYTES", 200_000)
    script, image = Script(), Image.of(solid())
    for tick in range(2000):
        script.now_s = tick / 10 + 20 * (tick >= 1500)
        script.say("state", state={"lift": 99 if tick == 333 else tick % 7})
        script.say("camera/top", image=image)
        script.event("fault" if tick == 1000 else "glitch") if 1000 <= tick < 1100 else None
    report = Report(script.write(tmp_path / "run.mcap"), tmp_path)
    times_s, values = report.charts["lift"]["measured"]
    assert len(values) < 520 and times_s[values == 99] == [33.3] and 150 < times_s[np.isnan(values)].item() < 170
    (film,) = report.robot["films"]
    for kept_s in (times_s.tolist(), film["times_s"]):
        assert {round(100 + tick / 10, 1) for tick in range(-10, 10)} <= set(kept_s)
    assert len(film["jpegs"]) <= 100 and np.diff(film["times_s"]).max() < 50
    assert [(event["kind"], event["times"]) for event in report.timeline["events"]] == [("fault", 1), ("glitch", 99)]


def test_large_frames_are_scaled_to_fit_and_a_torn_one_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_BYTES", 50_000)
    script, noise = Script(), Image.of(np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8))
    for image in (noise, Image("jpeg", 480, 640, noise.data[:100_000]), noise):
        script.ticks(1)
        script.say("camera/top", image=image)
    (film,) = Report(script.write(tmp_path / "run.mcap"), tmp_path).robot["films"]
    jpegs = [base64.b64decode(jpeg) for jpeg in film["jpegs"]]
    assert len(jpegs) == 2 and sum(map(len, jpegs)) < 50_000 and 96 < PIL.Image.open(io.BytesIO(jpegs[0])).width < 640


def test_any_robots_topics_and_a_torn_file(tmp_path):
    messages = [*stream(30), *stream(30, robot="arm2")]
    path = write(tmp_path / "run.mcap", [*messages, replace(messages[2], data={"shoulder": 1e300, "elbow": np.nan})])
    assert [robot["name"] for robot in Report(path, tmp_path).data["robots"]] == ["arm1", "arm2"]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    report = Report(path, tmp_path)
    assert "torn" in report.said and "torn" in report.data["remarks"][0] and "executed" in report.charts["elbow"]


def test_refusals(tmp_path):
    with refused("bad_input", "nothing to show"):
        Report(write(tmp_path / "empty.mcap", []), tmp_path)
    with refused("bad_setting", "--html needs"):
        run("report", FIRST_RELEASE_RUN, "--html", FIRST_RELEASE_RUN)


@pytest.mark.parametrize("form", sorted(FORMS))
def test_a_rotation_that_is_no_number_leaves_a_gap(tmp_path, form):
    names = "abcdef"[: FORMS[form].width]
    good = dict(zip(names, (0.1, 0.2, 0.3, 0.9, 0.1, 0.2), strict=False))
    rows = [[good] * 3, *([dict.fromkeys(names, bad), good, dict.fromkeys(names, bad)] for bad in (np.nan, np.inf, 0))]
    script = moving(rows, rotations={"+".join(names): form})
    lines = Report(script.write(tmp_path / "run.mcap"), tmp_path).charts["a"]
    assert np.isfinite(lines["model"][1]).all() and np.isfinite(lines["executed"][1]).tolist() == [1, 0, 0, 1]
