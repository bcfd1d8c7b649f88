"""A planar arm that must touch a target which only its camera shows. docs/tutorial.md shows it at work."""

from pathlib import Path

POLICY = Path(__file__).with_name("reach.onnx")  # made by scripts/train_demo_policy.py
INSTRUCTION = "touch the target"
