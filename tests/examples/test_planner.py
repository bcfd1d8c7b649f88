"""A robot plays its policy's chunks while the example, with a second node, tells it what to do."""

import threading

from tests.support.adapters import Script
from tests.support.bus import eventually, solid
from tests.support.commands import Child, nori_bus
from tests.support.docs import documented_command
from tests.support.models.painter import PAINTER

SIM = {"joints": ("shoulder", "elbow"), "cameras": ("top",), "horizon": 30}


def planner_node(rig, policy, answer):
    flags = ["--topics-from", policy.address, "--max-age-s", "30", "--max-skew-s", "30"]
    return rig.process("--kind", PAINTER, "--set", f"answer={answer}", *flags)


def example(rig, policy, planner, *arguments):
    flags = ["--node", policy.address, "--planner", planner.address, "--every-s", "0.05"]
    return Child("python", *arguments, *flags, "--keys", rig.bundle("planner", "service", ["arm1"]))


def test_the_player_follows_the_subtask(rig):
    script = Script(**SIM)
    policy = script.serve(rig)
    planner = planner_node(rig, policy, "I would PICK UP THE CUP now.")
    flags = ["--driver", "sim", "--set", "endless=true", "--task", "wait", "--max-age-s", "30"]
    with Child("nori-bus", "robot", *flags, "--node", policy.address, "--keys", rig.bundle("arm1")) as robot:
        robot.until(lambda: script.seen)
        with example(rig, policy, planner, *documented_command("planner.md", "python examples")[1:]) as child:
            child.until(lambda: script.seen[-1].instruction == "pick up the cup")
    assert script.seen[0].instruction == "wait"


def test_the_task_changes_with_the_scene_and_only_to_a_known_step(rig):
    policy = rig.node()
    planner, robot = planner_node(rig, policy, "grab {}"), rig.client(policy)
    orders, scene, is_over = robot.obey(), [solid((255, 0, 0))], threading.Event()

    def film():
        while not is_over.wait(0.03):
            robot.publish_image("wrist", scene[-1])

    (camera := threading.Thread(target=film)).start()
    rig.callback(camera.join)
    rig.callback(is_over.set)
    steps = ["--step", "grab red", "--step", "grab blue"]
    with example(rig, policy, planner, "examples/planner.py", "tidy up", "--robot", "arm1", *steps) as child:
        first = child.until(lambda: orders.task)
        scene.append(solid((0, 255, 0)))
        child.until(lambda: "'grab green' does not name one subtask" in child.log)
        assert (orders.task, first.text) == (first, "grab red")
        scene.append(solid((0, 0, 255)))
        eventually(lambda: orders.task.text == "grab blue")

    _, *asking, _, _ = documented_command("planner.md", "nori-bus ask")
    assert nori_bus(*asking, "--node", planner.address, "--keys", rig.keys.path).stdout == "grab blue\n"
