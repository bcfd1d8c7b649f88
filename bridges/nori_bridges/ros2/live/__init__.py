"""`--driver ros2`. `graph` holds rclpy, `senses` listens, `controllers` commands, and `orders` serves the operator."""
