"""Exports beside a lab's own demonstrations, merged and read by LeRobot's own code."""

import json
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest

from nori_bus import Adapter, Meta
from tests.support.bus import refused, rough_depth
from tests.support.datasets import HOLD, HUMAN, NAMES, POLICY, Ticks, column, demonstrate, load
from tests.support.docs import documented_command
from tests.support.recordings import run

SIZE = (64, 64)
JOINTS = dict.fromkeys(NAMES, float)
CORRECTED = (POLICY, 3), (HOLD, 2, "pause"), (HUMAN, 4), (POLICY, 2)
FLAGS = [False] * 3 + [True] * 4 + [False] * 2


class Feeler(Adapter):
    meta = Meta(chunk_hz=30, horizon=1, joints=NAMES, depths=("top",))

    def act(self, observation):
        Feeler.seen = observation.depths["top"]
        return [observation.state]


def aggregated(*roots):
    from lerobot.datasets.aggregate import aggregate_datasets

    aggregate_datasets([str(root) for root in roots], "lab/all", [*roots], out := roots[0].with_name("all"))
    return load(out)


def reds(dataset):
    return [
        float(frame["observation.images.top"][0].mean() * 255)
        for frame in map(dataset.__getitem__, range(len(dataset)))
    ]


def depth_seen_by_replay(folder):
    run("replay", folder, "--kind", f"{__name__}:Feeler", "--act-hz", 30)
    return Feeler.seen


def test_a_run_that_nobody_corrected_merges_as_it_is(tmp_path):
    demos = demonstrate(tmp_path / "demos", JOINTS | {"top": (*SIZE, 3)})
    path = Ticks(size=SIZE).episode(True, score=0.7, note="=fine").episode(None).write(tmp_path / "run.mcap")
    run("export", path, tmp_path / "new")
    merged = aggregated(demos, tmp_path / "new")
    assert (merged.fps, merged.meta.robot_type, merged.num_episodes) == (30, "so_follower", 3)
    assert reds(merged) == pytest.approx([255] * 4 + [0, 1, 2, 3, 7, 8, 9, 10], abs=4)
    marks = [(one["outcome"], one["score"], one["note"]) for one in merged.meta.episodes]
    assert marks == [(None, None, None), ("success", 0.7, "=fine"), ("unmarked", None, "")]


def test_corrections_merge_with_demonstrations_that_have_no_intervention(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demos = demonstrate(tmp_path / "demos", {"elbow.pos": float, "shoulder.pos": float})
    Ticks(size=(2, 2)).episode(True, *CORRECTED).write(tmp_path / "monday.mcap")
    Ticks("run2", 60).episode(False, *CORRECTED).write(tmp_path / "tuesday.mcap")

    run("export", "tuesday.mcap", "alone")
    assert column(load(tmp_path / "alone"), "intervention").tolist() == FLAGS
    assert load(tmp_path / "alone").features["intervention"] == {"dtype": "bool", "shape": (1,), "names": None}

    said = run("export", "monday.mcap", "like", "--like", "demos").stderr
    assert "--merge-with" in said
    assert "observation.images.top" in said
    merged = aggregated(demos, tmp_path / "like")
    assert column(merged, "action")[4:6].tolist() == [[0.5, 100], [0.5, 101]]  # in the demonstrations' order
    assert merged.meta.episodes[1]["corrections"] == [[3, 7]]

    before = {path: path.read_bytes() for path in demos.rglob("*.*")}
    run(*documented_command("recording.md", "--merge-with")[1:])
    assert column(load(tmp_path / "round2"), "intervention").tolist() == [False] * 4 + [True] * 8
    assert {path: path.read_bytes() for path in demos.rglob("*.*")} == before

    run("export", "tuesday.mcap", "round3", "--merge-with", "round2")
    third = load(tmp_path / "round3")
    assert column(third, "intervention").tolist() == [False] * 4 + [True] * 8 + FLAGS
    assert list(third.meta.episodes["outcome"]) == [None, "success", "failure", "failure"]


def test_lerobots_tools_can_go_on_from_an_export(tmp_path):
    from lerobot.datasets import LeRobotDataset
    from lerobot.datasets.dataset_tools import delete_episodes

    demos = demonstrate(tmp_path / "demos", JOINTS)
    path = Ticks().episode(True, *CORRECTED).episode(False).write(tmp_path / "run.mcap")
    run("export", path, out := tmp_path / "all", "--merge-with", demos)
    assert delete_episodes(load(out), [2], tmp_path / "fewer", "lab/fewer").num_frames == 13
    resumed = LeRobotDataset.resume("lab/all", root=out)
    for _ in range(2):
        vector = np.zeros(2, np.float32)
        resumed.add_frame(
            {"observation.state": vector, "action": vector, "intervention": np.array([True]), "task": "more"}
        )
    resumed.save_episode()
    resumed.finalize()
    assert load(out).num_episodes == 4


def test_what_could_not_be_merged_is_refused_by_name(tmp_path):
    path = Ticks(size=(2, 2)).episode(True).write(tmp_path / "run.mcap")
    demos = demonstrate(tmp_path / "demos", JOINTS)
    info = json.loads((file := demos / "meta/info.json").read_text())

    def export(*flags, robot_type="so_follower", **features):
        file.write_text(json.dumps({**info, "robot_type": robot_type, "features": info["features"] | features}))
        return run("export", path, tmp_path / "new", "--like", demos, *flags)

    camera = {"dtype": "image", "shape": [4, 2, 3], "names": ["height", "width", "channels"]}
    for words, options in (
        ("--robot-type koch", {"robot_type": "koch"}),
        ("wrist", {"observation.images.wrist": camera}),
        ("(4, 2, 3)", {"observation.images.top": camera}),
        ("action has gripper", {"action": {**info["features"]["action"], "names": ["elbow", "gripper"]}}),
    ):
        with refused("bad_input", words):
            export(**options)
    with refused("bad_setting", "30 fps"):
        export("--fps", 10)
    with refused("bad_input", "not the folder of a LeRobot dataset"):
        run("export", path, tmp_path / "new", "--like", tmp_path)
    with refused("bad_input", "b.mcap has only"):
        run("export", path, Ticks("run2", 60).episode(True).write(tmp_path / "b.mcap"), tmp_path / "new")
    assert "end with the new dataset's folder" in run("export", path, tmp_path / "b.mcap", status=2).stderr
    assert sorted(one.name for one in tmp_path.iterdir()) == ["b.mcap", "demos", "run.mcap"]

    converted = {key: {**feature, "fps": 30} for key, feature in info["features"].items()}  # as from format 2.1
    export("--robot-type", "koch", robot_type="koch", **converted)
    assert aggregated(demos, tmp_path / "new").num_frames == 8


def test_depth_without_video_comes_back_exactly(tmp_path):
    run("export", Ticks(depth=rough_depth).episode(True).write(tmp_path / "run.mcap"), out := tmp_path / "new")
    dataset = load(out)
    assert dataset.features["observation.images.top_depth"]["info"] == {"is_depth_map": True, "depth_unit": "mm"}
    np.testing.assert_array_equal(dataset[3]["observation.images.top_depth"][0], rough_depth(3))
    np.testing.assert_array_equal(depth_seen_by_replay(out), rough_depth(3))


@pytest.mark.slow
def test_depth_and_another_codec_merge_and_one_line_shows_progress(tmp_path):
    from lerobot.configs.video import RGBEncoderConfig

    def depth(tick):
        return rough_depth(tick, *SIZE) % 4000 // 100 * 100

    hardware = JOINTS | {"top": (*SIZE, 3), "top_depth": (*SIZE, 1)}
    demos = demonstrate(tmp_path / "demos", hardware, rgb_encoder=RGBEncoderConfig(vcodec="h264"))
    path = Ticks(size=SIZE, depth=depth).episode(True).episode(True, *CORRECTED).write(tmp_path / "run.mcap")
    command = [sys.executable, "-m", "nori_bus", "export", path, out := tmp_path / "all", "--merge-with", demos]
    screen, terminal = pty.openpty()
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True, timeout=300)
    shown = os.read(screen, 2**16).decode()
    for descriptor in (screen, terminal):
        os.close(descriptor)
    assert done.returncode == 0, shown
    assert re.fullmatch(r"(exporting: \d+%\x1b\[K\r)+\x1b\[KWarning: [^\n]*12 bits[^\n]*\n", shown), shown
    assert done.stdout.count("\n") == 1
    assert reds(load(out)) == pytest.approx([255] * 4 + [0, 1, 2, 3, 7, 8, 9, *range(12, 18)], abs=4)
    seen = depth_seen_by_replay(out)
    np.testing.assert_allclose(seen, depth(17), atol=2)
    np.testing.assert_array_equal(seen == 0, depth(17) == 0)
