"""`nori-bus results`: success rates, and blind comparisons of two policies."""
