"""Depth in `topic`, `act`, `doctor` and `view`."""

import numpy as np
import pytest

from nori_bus import Depth
from tests.support.bus import refused, rough_depth
from tests.tools.test_doctor import complaints

DEPTH = np.array([[0, 300], [1200, 700]], np.uint16)


@pytest.fixture
def sensing(bench):
    bench.serve(depths=("top",), node={"cameras": {"top": "hand"}})
    bench.robot(cameras=("hand",), each_tick=lambda bus: bus.publish_depth("hand", DEPTH))
    return bench


def test_topic_describes_depth_and_doctor_accepts_it(sensing):
    assert "depth png 2x2" in sensing.run("topic", "list", "-v", "*/depth/*")
    (frame,) = sensing.json("topic", "echo", "arm1/depth/hand", "--once")
    assert frame["depth"].items() >= {"share_read": 0.75, "nearest_mm": 300, "farthest_mm": 1200}.items()
    assert "top (depth)" in sensing.run("status")
    assert complaints(*sensing.flags(), status=0) == {}


def test_doctor_names_the_depth_that_is_missing(bench):
    bench.serve(depths=("top",)).robot()
    assert "no depth from camera top" in complaints(*bench.flags(), status=1)["cameras"]


def test_act_takes_live_depth_or_a_file_or_a_blank(bench, tmp_path):
    bench.serve(depths=("top",))
    (path := tmp_path / "depth.png").write_bytes(Depth.of(rough_depth()).data)
    bench.run("act", "--blank")
    bench.run("act", "--blank", "--depth", f"top={path}")
    bench.robot(each_tick=lambda bus: bus.publish_depth("top", DEPTH))
    bench.run("act")
    blank, from_file, live = (seen.depths["top"].tolist() for seen in bench.script.seen)
    assert (blank[0][0], from_file, live) == (1000, rough_depth().tolist(), DEPTH.tolist())
    with refused("bad_input", "CAMERA=FILE"):
        bench.run("act", "--depth", path)
    with refused("bad_input", "test_depth.py", "16-bit"):
        bench.run("act", "--depth", f"top={__file__}")


def test_view_draws_depth_in_metres(sensing, tmp_path):
    from tests.tools.test_view import read_back

    sensing.run("view", "--save", tmp_path / "run.rrd", "--duration-s", 1)
    drawn = read_back(tmp_path / "run.rrd")["/arm1/depth/hand"]
    assert (bytes(drawn["DepthImage:buffer"][0][0]), drawn["DepthImage:meter"][0]) == (DEPTH.tobytes(), [1000])
