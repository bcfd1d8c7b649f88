"""Datasets out of recordings and into replay, with LeRobot's own loader and writer on the other side."""

import json
import shutil
from itertools import chain

import numpy as np
import pytest
from msgspec.structs import replace

from nori_bus import Adapter, Meta
from tests.support.bus import JOINTS, refused, solid
from tests.support.datasets import column, load
from tests.support.docs import documented_command
from tests.support.recordings import SAMPLE, START_S, message, read, run, stream, write

FOLLOWER = f"{__name__}:Follower"


class Follower(Adapter):
    """Knows the demonstrator, but for `bias`. Its joints are in the other order."""

    seen = ()

    def __init__(self, bias: float = 0.0):
        self._bias, Follower.seen = bias, []
        self.meta = Meta(
            chunk_hz=10, horizon=4, joints=("elbow", "shoulder"), cameras=("top",), history=2, history_hz=5
        )

    def warm_up(self, observation):
        pass

    def act(self, observation):
        Follower.seen.append(observation)
        rows = np.arange(4) * 10 / self.meta.chunk_hz
        return np.stack([np.full(4, 0.5 + self._bias), 100 + observation.state[1] + rows], axis=1)


def replay(location, *flags, status=0):
    return json.loads(run("replay", location, "--kind", FOLLOWER, "--json", *flags, status=status).stdout)


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    """Two episodes of 15 frames at 10 fps, written by LeRobot alone."""
    from lerobot.datasets import LeRobotDataset

    joints = {"dtype": "float32", "shape": (2,), "names": {"motors": ["shoulder.pos", "elbow.pos"]}}
    camera = {"dtype": "image", "shape": (6, 8, 3), "names": ["height", "width", "channels"]}
    features = {"observation.state": joints, "action": joints, "observation.images.top": camera}
    dataset = LeRobotDataset.create("test/reach", 10, features, folder := tmp_path_factory.mktemp("in") / "dataset")
    for step in range(30):
        state, action = np.array([[step, -step], [100 + step, 0.5]], np.float32)
        frame = {"observation.state": state, "action": action, "observation.images.top": solid((step, 7, 255), 6, 8)}
        dataset.add_frame({**frame, "task": f"task {step // 15}"})
        if step % 15 == 14:
            dataset.save_episode()
    dataset.finalize()
    return folder


def test_a_policy_sees_a_datasets_frames_and_is_held_against_its_actions(demonstrations):
    report = replay(demonstrations, "--set", "bias=0.25")
    assert (report["acts"], report["passed"], report["gated"]) == (4, True, False)
    assert {name: joint["max_error"] for name, joint in report["joints"].items()} == {"elbow": 0.25, "shoulder": 0}
    assert [seen.state[1] for seen in Follower.seen] == [0, 10, 15, 25]
    assert [seen.past[0].state[1] for seen in Follower.seen] == [0, 8, 15, 23]  # never into another episode
    assert Follower.seen[3].instruction == "task 1"
    np.testing.assert_array_equal(Follower.seen[3].images["top"], solid((25, 7, 255), 6, 8))
    np.testing.assert_array_equal(Follower.seen[3].past[0].images["top"], solid((23, 7, 255), 6, 8))


def test_episodes_rate_and_time_are_chosen_and_gates_apply(demonstrations):
    flags = ["--episode", 1, "--act-hz", 5, "--from-s", 0.8, "--set", "chunk_hz=5"]
    assert replay(f"lerobot:{demonstrations}", *flags, "--max-error", 0, "--max-seam", 0)["acts"] == 4
    assert [seen.state[1] for seen in Follower.seen] == [23, 25, 27, 29]
    (finding,) = replay(demonstrations, *flags, "--set", "bias=1", "--max-error", 0.5, status=1)["findings"]
    assert (finding["where"], finding["joint"]) == ("episode 1 at 0.80 s", "elbow")


def test_a_dataset_that_cannot_be_read_is_refused_by_name(demonstrations, tmp_path):
    with refused("bad_setting", "no episode 2"):
        replay(demonstrations, "--episode", 2)
    with refused("bad_input", "no dataset"):
        replay(tmp_path)
    info = shutil.copytree(demonstrations, copy := tmp_path / "copy") / "meta/info.json"
    next(copy.glob("data/*/*")).write_text("junk")
    with refused("bad_input", "cannot read the dataset"):
        replay(copy)
    shutil.rmtree(copy / "data")
    with refused("bad_input", "files are missing"):
        replay(copy)
    info.write_text(info.read_text().replace("v3.0", "v2.1"))
    with refused("bad_input", "convert_dataset_v21_to_v30"):
        replay(copy)


def test_lerobot_loads_an_export_and_so_does_replay(tmp_path, monkeypatch):
    def motion(tick):
        """Two episodes, with a starved tick in the first and a way back between them."""
        name = "returning" if 10 <= tick < 14 else "holding" if tick in (0, 1, 5) else "playing"
        return message("arm1/motion", tick / 10 + 0.002, data={"motion": name, "episode": 1 + (tick >= 14)})

    messages = chain(stream(20, size=(64, 64)), map(motion, range(20)), stream(3, robot="arm2"))
    write(tmp_path / "run.mcap", sorted(messages, key=lambda one: one.captured_s))
    monkeypatch.chdir(tmp_path)
    with refused("bad_setting", "--topic 'arm1/*'"):
        run("export", "run.mcap", "dataset")
    run(*documented_command("recording.md", "nori-bus export run.mcap")[1:], "--task", "reach")

    dataset, ticks = load(tmp_path / "dataset"), [*range(2, 10), *range(14, 20)]
    assert (dataset.fps, dataset.num_episodes, dataset.meta.video_keys) == (10, 2, ["observation.images.top"])
    assert dataset.features["action"]["names"] == ["shoulder", "elbow"]
    assert column(dataset, "observation.state").tolist() == [[tick, -tick] for tick in ticks]
    assert column(dataset, "action").tolist() == [[100 + tick, 0.5] for tick in ticks]
    assert (dataset[9]["task"], dataset[9]["episode_index"]) == ("reach", 1)
    assert (dataset[9]["observation.images.top"].mean((1, 2)) * 255).tolist() == pytest.approx([15, 0, 0], abs=4)
    assert "observation.images.top" in dataset.meta.stats

    shown = documented_command("replay.md", "--act-hz 5")
    assert replay(shown[2], *shown[7:], "--max-error", 0)["acts"] == 4
    with refused("bad_setting", "never overwritten"):
        run("export", "run.mcap", "dataset")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dataset", "run.mcap"]


def test_with_calls_alone_the_chunks_are_the_actions_and_resets_end_episodes(tmp_path):
    calls = []
    for number, stored in enumerate(read(SAMPLE, "arm1/calls")[:3] * 2):
        request = replace(stored.call.request, instruction=f"task {number // 3}", now_s=None)
        timing = replace(stored.call.chunk.timing, queue_ms=0, decode_ms=0, compute_ms=0)
        chunk = replace(stored.call.chunk, sources=[], timing=timing)
        call = replace(stored.call, request=request, chunk=chunk, reset_s=float(number // 3))
        calls.append(replace(stored, seq=number, captured_s=START_S + number / 5, call=call))
    result = run("export", write(tmp_path / "a.mcap", calls), out := tmp_path / "new/dataset", "--fps", 15)
    assert "came from the calls" in result.stderr
    assert "the policy's chunks" in result.stderr

    dataset = load(out)
    assert (dataset.num_episodes, dataset.features["action"]["names"]) == (2, list(JOINTS))
    assert column(dataset, "action")[:9, 0] == pytest.approx([0.1, 0.2, 0.3, 1.1, 1.2, 1.3, 2.1, 2.2, 2.3])
    assert [dataset[at]["task"] for at in (8, 9)] == ["task 0", "task 1"]
    pixels = dataset[6]["observation.images.third_person"].permute(1, 2, 0) * 255
    np.testing.assert_allclose(pixels, solid((0, 0, 2), 2, 3), atol=1e-3)


def test_an_export_that_cannot_be_whole_leaves_nothing(tmp_path):
    resized = [*stream(3), message("arm1/camera/top", 0.3, image=solid(height=10))]
    apart = [message("arm1/state", state={"a": 1}), message("arm1/camera/top", 9, image=solid())]
    for messages, words in ((resized, "changes its size"), (apart, "at no time"), ([], "no camera or state")):
        with refused("bad_input", words):
            run("export", path := write(tmp_path / "a.mcap", messages), tmp_path / "dataset")
        assert [*tmp_path.iterdir()] == [path]
        path.unlink()
