"""ROS 2: a driver for a live robot, and an importer of bags. docs/ros2.md is the guide.

Both go through the same pure parts: `map` says what each topic is, `cdr`, `values` and `pictures` decode its bytes,
and `stamps` says when a message was captured. Only `live` imports rclpy, and only `bags` reads files.
"""
