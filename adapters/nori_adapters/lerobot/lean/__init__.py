"""What `fast=true` does to a VLA: lean, compiled layers in the place of LeRobot's, once they have proved themselves."""

from nori_adapters.lerobot.lean.trial import has_lean_form, make_lean

__all__ = ["has_lean_form", "make_lean"]
