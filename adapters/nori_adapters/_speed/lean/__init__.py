"""Transformer layers cut down for inference and compiled one at a time, on the weights that a model already has."""
