"""The person at the robot: their keys, and the episodes that they start and mark."""
