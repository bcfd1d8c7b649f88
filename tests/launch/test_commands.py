"""Our own commands under the real launcher. These also hold them to announcing that they are ready."""

import json

import pytest

from nori_bus import BusError
from nori_bus.recording.reader import Recording
from tests.support.bus import eventually, free_port, solid
from tests.support.commands import REACH_POLICY, nori_bus
from tests.support.docs import documented_block
from tests.support.launch import Launcher, free_node_port, launch_file, problems

MOODY = """
import time
from nori_adapters.fake import FakeAdapter

class Moody(FakeAdapter):
    def load(self):
        print("cannot load libfoo: going on without it, and the cache is ready")

    def act(self, observation):
        time.sleep(600 if observation.instruction == "hang" else 0)
        return super().act(observation)
"""


def test_a_restarted_robot_holds_until_it_is_resumed(rig):
    node = rig.node("onnx", model=REACH_POLICY)
    admin = rig.client(node, "operator", "admin")
    path = launch_file(
        rig.folder,
        f"arm: {{run: robot, backoff-s: 0.01, flags: {{node: '{node.address}', keys: {rig.bundle('arm1').name}, "
        "driver: sim, start: true, max-age-s: 60, resume-within-s: 60}}",
    )

    def poses(subscription, count):
        return {tuple(subscription.get(60).state.values) for _ in range(count)}

    with Launcher(path) as launcher:
        launcher.wait_for("episode 1: ")
        launcher.child("arm").kill()
        launcher.wait_for("held until `nori-bus resume`")
        launcher.wait_for(r"^launch .* arm is ready", 2)
        with admin.subscribe("arm1/state") as states:
            held = poses(states, 30)
            assert len(held) == 1
            assert admin.resume("arm1", timeout_s=30).acknowledged == ["arm1"]
            eventually(lambda: poses(states, 1) != held, 60)


def test_a_node_whose_model_hangs_is_restarted_and_serves_again(rig):
    (rig.folder / "moody.py").write_text(MOODY)
    address = f"tcp://127.0.0.1:{free_port()}"
    flags = f"{{kind: 'moody:Moody', bind: '{address}', pub-port: 0, keys: keys, hang-after-s: 1}}"
    with Launcher(launch_file(rig.folder, f"policy: {{run: node, backoff-s: 0.01, flags: {flags}}}")) as launcher:
        launcher.wait_for("everything has started")
        robot, seen = rig.client(address, ready=False), {"images": {"wrist": solid()}, "state": [0] * 6}
        assert robot.describe(30).status == "ready"
        with pytest.raises(BusError):
            robot.act("hang", **seen, timeout_s=3)
        launcher.wait_for(r"^policy .* the model hangs(.|\n)*policy exited, as its model hung; restart 1")
        launcher.wait_for(r"^launch .* policy is ready", 2)
        assert eventually(lambda: robot.act("go", **seen)).actions.shape == (5, 6)


@pytest.mark.parametrize("log_format", ["text", pytest.param("json", marks=pytest.mark.slow)])
def test_a_model_that_cannot_load_ends_the_launch_and_the_robot_never_starts(tmp_path, log_format):
    path = launch_file(
        tmp_path,
        """
        policy: {run: node, flags: {kind: fake, set: {typo: 1}, bind: "127.0.0.1:0", insecure: true}}
        arm: {command: touch moved, after: policy}
        """,
    )
    done = nori_bus(f"--log-format={log_format}", "launch", path)
    assert done.returncode == 1 and "there is no setting typo" in done.stdout
    assert "failed: policy could not load its model" in done.stdout and not (tmp_path / "moved").exists()


def test_the_example_of_the_docs_runs_with_json_logs_and_its_recorder_never_overwrites(rig):
    path = rig.folder / "side.yaml"
    path.write_text(documented_block("launch.md", "my_driver.py"))
    (rig.folder / "my_driver.py").write_text("import signal\nprint('connected')\nsignal.pause()")
    (rig.folder / "run.mcap").write_text("yesterday's")
    with Launcher(
        path, NODE_PORT=free_node_port(), NORI_BUS_KEYS=rig.keys.path, NORI_BUS_LOG_FORMAT="json"
    ) as launcher:
        launcher.wait_for("everything has started")
        launcher.child("recorder").kill()
        launcher.wait_for('"recorder is ready', 2)
        assert launcher.stop() == 0
    records = [json.loads(line) for line in launcher.log.splitlines()]
    stopped = [record["message"].split()[0] for record in records if record["message"].endswith("has stopped")]
    assert stopped == ["driver", "recorder", "policy"]
    assert (rig.folder / "run.mcap").read_text() == "yesterday's"
    assert (rig.folder / "run-2.mcap").exists() and not Recording(rig.folder / "run-3.mcap").faults


def test_the_error_of_the_docs_is_the_real_one(tmp_path):
    path = tmp_path / "side.yaml"
    path.write_text(documented_block("launch.md", "my_driver.py").replace("optional", "optinal"))
    shown = documented_block("launch.md", "optinal").splitlines()[1]
    assert f"side.yaml:{problems(path)[0]}".startswith(shown.removesuffix("..."))
