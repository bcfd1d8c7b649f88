"""What the node tells of itself: counts, metrics and call records."""
