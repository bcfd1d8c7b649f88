"""What the operator says of the policies."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    kind: str
    wrapper: str | None = None  # an adapter that runs `kind` elsewhere; `adapter_settings` are then its own
    adapter_settings: dict[str, object] = field(default_factory=dict)
    cameras: dict[str, str] = field(default_factory=dict)  # the policy's camera -> the robot's
    max_age_s: float = 0.5
    link_allowance_s: float = 0.0  # the most of a call's time on the way that is added to `max_age_s`
    max_skew_s: float = 0.25
    hang_after_s: float = 300.0
    shadow_of: str | None = None
    folder: str = "."  # its worker process runs here
    env: dict[str, str] = field(default_factory=dict)  # added to its worker process's


class Lineup(NamedTuple):
    default: str
    policies: dict[str, PolicySettings]
