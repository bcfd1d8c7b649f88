"""The values of the MolmoAct2 bridge's flags."""

from dataclasses import dataclass

from nori_bridges.serving.settings import Settings


@dataclass(frozen=True, kw_only=True)
class MolmoAct2Settings(Settings):
    cameras: dict[str, str]
    any_norm_tag: bool
