"""Recorded graphs for your own torch adapter. docs/fast-path.md is the guide."""

from nori_adapters._speed.recorded import Recorded

__all__ = ["Recorded"]
