"""MuJoCo as a robot. It needs the `mujoco` extra; docs/simulator.md is the guide."""
