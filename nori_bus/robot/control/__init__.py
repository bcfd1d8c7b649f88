"""The tick: read the robot, ask a source of actions for targets, guard them, and command the motors."""
