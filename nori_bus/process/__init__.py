"""What any of our processes has: flags, signals, a terminal, a log, and a parent that waits for it."""
