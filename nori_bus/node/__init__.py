"""The policy node: one loop that routes topics, calls and orders."""
