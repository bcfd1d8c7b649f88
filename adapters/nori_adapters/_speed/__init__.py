"""Quicker ways to run any torch model. Nothing here knows a model."""
