"""An SO-101 that must put a cube in a tray, in MuJoCo. docs/simulator.md describes the task."""

from pathlib import Path

POLICY = Path(__file__).with_name("pick.onnx")  # made by scripts/train_so101_policy.py
INSTRUCTION = "put the cube in the tray"
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
CAMERA = "front"
FRAME_SIZE = (120, 160)  # height and width
