"""Recordings as episodes of evenly spaced frames, for a dataset of any format."""
