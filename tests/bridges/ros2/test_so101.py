"""The simulated SO-101 behind ROS topics, with shuffled joints, radians and bgr8, against the same task run directly.

Its time runs at half the pace of ours, and the robot is given --speed 0.5, which leaves room for a busy machine.
"""

import json
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from nori_bus.sim import so101
from tests.support.commands import PATIENCE_S
from tests.support.docs import documented_block
from tests.support.opengl import needs_opengl
from tests.support.ros import Island, controller, frame, why_no_ros

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), needs_opengl]

SEEDS = range(1000, 1010)
PACE = 0.5
STEP_S = 1 / 120
ARM = ["wrist_flex", "shoulder_pan", "wrist_roll", "elbow_flex", "shoulder_lift"]
ROS_NAMES = {f"{name}.pos": name for name in ARM} | {"gripper.pos": "Jaw"}
NODE = ["--kind", "onnx", "--model", so101.POLICY, "--max-age-s", 10, "--max-skew-s", 10]


class Simulator:
    """Physics, and what ros2_control would do with a command: hold it, or go to it in a line by its time."""

    def __init__(self, mock, topics):
        from nori_bus.sim.physics.rendering import Renderer
        from nori_bus.sim.so101.task import PickAndPlace

        self.world, self._mock, self._topics = PickAndPlace(), mock, topics
        self.renderer = Renderer(self.world.model, *so101.FRAME_SIZE, is_plain=True)
        self._clock_s = 1.0

    def play(self, seed, start_robot):
        world, heard = self.world, {topic: len(self._mock.heard[topic]) for topic in self._topics}
        world.reset(seed)
        self._show()
        targets, goals, last_s = self._radians(), {}, time.monotonic()
        with start_robot() as robot:
            deadline_s = last_s + PATIENCE_S
            while world.success is None:
                assert robot.process.poll() is None and time.monotonic() < deadline_s, robot.log
                time.sleep(max(0.0, last_s + 1 / 30 - time.monotonic()))
                steps, last_s = round((time.monotonic() - last_s) * PACE / STEP_S), time.monotonic()
                for topic in self._topics:
                    for command in self._mock.heard[topic][heard[topic] :]:
                        due_s, heard[topic] = self._clock_s + command.get("reach_s", 0), heard[topic] + 1
                        goals |= {name: (value, due_s) for name, value in command["values"].items()}
                for _ in range(steps):
                    for name, (goal, due_s) in goals.items():
                        targets[name] += (goal - targets[name]) * STEP_S / max(due_s - self._clock_s, STEP_S)
                    self._clock_s += STEP_S
                    if goals:  # the episode begins with its first command
                        servos = world.servos.items()
                        world.command({key: s.scale * targets[ROS_NAMES[key]] + s.offset for key, s in servos})
                        world.step(STEP_S)
                self._show()
        return bool(world.success)

    def _radians(self):
        return dict(zip(map(ROS_NAMES.get, self.world.servos), self.world.data.qpos[:6].tolist(), strict=True))

    def _show(self):
        bgr = np.ascontiguousarray(self.renderer.picture(self.world.snapshot(), so101.CAMERA)[..., ::-1])
        frames = {"/front/image_raw": frame("bgr8", bgr, padding=8)}
        self._mock.do("show", pose=self._radians(), frames=frames, time_s=self._clock_s)


@pytest.fixture(scope="module")
def direct_successes(tmp_path_factory):
    if reason := why_no_ros():
        pytest.skip(reason)
    with Island(tmp_path_factory.mktemp("direct")) as island:
        island.node(*NODE)
        flags = ["--set", "lockstep=true", "--set", f"seed={SEEDS[0]}", "--episodes", len(SEEDS), "--json"]
        done = island.run(sys.executable, "-m", "nori_bus", "robot", "--driver", "mujoco", "--insecure", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["successes"]


@pytest.mark.parametrize("kind", ["Float64MultiArray", "JointTrajectory"])
def test_it_does_its_task_as_often_as_it_does_directly(direct_successes, tmp_path, kind):
    text = documented_block("ros2.md", "version: 1") + "silent_after_s: 5\n"
    (path := tmp_path / "so101.yaml").write_text(
        text.replace("/commands", "/joint_trajectory") if "Traj" in kind else text
    )
    controllers = [controller("arm_controller", ARM, kind), controller("gripper_controller", ["Jaw"], kind)]
    flags = ["--set", f"map={path}", "--profile", "so101", "--speed", PACE, "--start", "--task", so101.INSTRUCTION]
    flags += ["--set", "wait_s=20", "--driver-timeout-s", 10, "--max-age-s", 10]
    with Island(tmp_path) as island:
        island.node(*NODE)
        mock = island.mock(pose={}, controllers=controllers, is_puppet=True)
        simulator = Simulator(mock, [one["topic"] for one in controllers])
        with closing(simulator.renderer):
            successes = sum(simulator.play(seed, lambda: island.robot(*flags)) for seed in SEEDS)
    print(f"{kind}: {successes} of {len(SEEDS)} through ROS, and {direct_successes} directly")
    assert direct_successes >= 0.8 * len(SEEDS) and successes >= direct_successes - 1
