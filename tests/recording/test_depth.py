"""Depth into a recording, and out of it to viewers and to replay."""

import io
import json

import numpy as np
import PIL.Image
import pytest

from nori_bus import Adapter, Meta
from tests.support.bus import rough_depth
from tests.support.recordings import SAMPLE, read, recording, run

KIND = f"{__name__}:Touchy"
DEPTH_SAMPLE = SAMPLE.with_name("version-1-depth.mcap")


class Touchy(Adapter):
    """One millimetre in any pixel, now or a step ago, changes its action."""

    meta = Meta(chunk_hz=10, horizon=1, joints=("now", "before"), state_dim=0, depths=("wrist",), history=2)

    def act(self, observation):
        return [[step.depths["wrist"].sum() % 1009 for step in (observation, *observation.past)]]


def record(rig, path, **options):
    """This made the sample too."""
    node = rig.node(KIND)
    bus = rig.client(node)
    with recording(rig, node, path, **options):
        for seed, encoding in enumerate(("png", "raw")):
            bus.publish_depth("wrist" if encoding == "png" else "top", rough_depth(seed, 6, 8), encoding=encoding)
            bus.act(past=[(None, None, {"wrist": rough_depth(9, 6, 8)})])
    return path


@pytest.fixture(params=["the frozen sample", "a new recording"])
def path(request, rig):
    return DEPTH_SAMPLE if "frozen" in request.param else record(rig, rig.folder / "run.mcap")


def test_topics_and_calls_keep_every_bit_and_replay_repeats_them(path):
    for seed, camera in enumerate(("wrist", "top")):
        (stored,) = read(path, f"arm1/depth/{camera}")
        np.testing.assert_array_equal(stored.depth.to_millimetres(), rough_depth(seed, 6, 8))
    request = read(path, "arm1/calls")[0].call.request
    np.testing.assert_array_equal(request.depths["wrist"].to_millimetres(), rough_depth(0, 6, 8))
    np.testing.assert_array_equal(request.past[0].depths["wrist"].to_millimetres(), rough_depth(9, 6, 8))
    assert json.loads(run("replay", path, "--check", "--kind", KIND, "--json", "--max-error", 0).stdout)["acts"] == 2
    assert "depth png 8x6" in run("info", path).stdout


def test_a_cut_keeps_the_depth_of_its_calls(tmp_path):
    assert "2 acts to check" in run("cut", DEPTH_SAMPLE, tmp_path / "cut.mcap").stdout


def test_no_images_means_no_depth_either(rig):
    path = record(rig, rig.folder / "run.mcap", with_images=False)
    assert b"PNG" not in path.read_bytes()
    assert {stored.topic for stored in read(path)} == {"arm1/calls"}
    assert json.loads(run("info", path, "--json").stdout)["checkable_acts"] == 0


def test_reruns_loader_gives_depth_as_pictures_of_16_bits():
    from rerun.chunk import McapReader

    batches = [(chunk.entity_path, chunk.to_record_batch()) for chunk in McapReader(DEPTH_SAMPLE).stream()]
    first = {
        (path, name): batch[name][0].as_py()
        for path, batch in batches
        for name in batch.schema.names
        if "Image" in name
    }
    for entity in ("/arm1/depth/wrist", "/arm1/calls/depth/wrist"):
        picture = PIL.Image.open(io.BytesIO(bytes(first[entity, "EncodedImage:blob"][0])))
        np.testing.assert_array_equal(picture, rough_depth(0, 6, 8))
    assert bytes(first["/arm1/depth/top", "Image:buffer"][0]) == rough_depth(1, 6, 8).tobytes()


def test_playing_it_publishes_depth_as_it_was(rig):
    node = rig.node()
    with rig.client(node, "ops", "viewer").subscribe("*", depth=10) as heard:
        run("replay", DEPTH_SAMPLE, "--remap", "arm1=copy", "--node", node.address, "--keys", rig.keys.path)
        played = heard.get(20)
    assert (played.topic, played.depth.data) == ("copy/depth/wrist", read(DEPTH_SAMPLE)[0].depth.data)
