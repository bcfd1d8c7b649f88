"""A served policy, and the life of a call to it."""
