"""What is settled before a robot moves: its profile, its calibration, and its binding to a policy."""
