"""What to run, how many of it, and with how much of a machine each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nori_bus import BusError, printable
from nori_bus.sdk import convert_setting, suggestion

MAX_REPLICAS = 1024

_SMALLEST_SHARE = 1e-4
_PREFIX = "ray."
_OWN_SETTINGS = {"cpus": float, "gpus": float, "max_replicas": int}


@dataclass(frozen=True)
class FleetSettings:
    kind: str
    settings: Mapping[str, Any]
    replicas: int
    max_replicas: int
    cpus: float | None = None
    gpus: float | None = None
    hang_after_s: float = math.inf

    @classmethod
    def of(
        cls, kind: str, settings: Mapping[str, Any], replicas: int, hang_after_s: float = math.inf
    ) -> "FleetSettings":
        """The settings named `ray.*` are ours, and the rest the adapter's."""
        own, theirs = {"max_replicas": replicas}, {}
        for name, value in settings.items():
            if not name.startswith(_PREFIX):
                theirs[name] = value
            elif (short := name.removeprefix(_PREFIX)) in _OWN_SETTINGS:
                own[short] = convert_setting(name, value, _OWN_SETTINGS[short])
            else:
                known = suggestion(name, [_PREFIX + short for short in _OWN_SETTINGS])
                raise BusError("bad_setting", f"there is no setting {printable(name)}; {known}")
        return cls(kind, theirs, replicas, hang_after_s=hang_after_s, **own)

    def __post_init__(self) -> None:
        if self.kind == "ray":
            raise BusError("bad_setting", "give the model's own --kind, and --replicas N")
        if not 1 <= self.replicas <= self.max_replicas <= MAX_REPLICAS:
            raise BusError(
                "bad_setting",
                f"replicas ({self.replicas}) and ray.max_replicas ({self.max_replicas}) must be in that order, "
                f"from 1 to {MAX_REPLICAS}",
            )
        for name, amount in (("cpus", self.cpus), ("gpus", self.gpus)):
            if amount is not None and not (0 <= amount < 1 or (amount >= 1 and float(amount).is_integer())):
                raise BusError("bad_setting", f"ray.{name} is a whole number or a fraction below 1, not {amount:g}")

    def resources(self, totals: Mapping[str, float], *, has_own_ray: bool) -> dict[str, float]:
        """Each replica's. Our own Ray is shared out evenly; a cluster may have other work, and may grow."""
        resources = {}
        for name, given in (("CPU", self.cpus), ("GPU", self.gpus)):
            total = totals.get(name, 0.0)
            if given is None:
                given = _share(total, self.max_replicas) if has_own_ray else float(name == "CPU" or total > 0)
            elif has_own_ray and given >= _share(total, self.max_replicas) + _SMALLEST_SHARE:
                raise BusError(
                    "bad_setting",
                    f"{self.max_replicas} replicas with ray.{name.lower()}s={given:g} do not fit this machine's "
                    f"{total:g} {name}s",
                )
            resources[f"num_{name.lower()}s"] = given
        if has_own_ray and self.gpus is None:
            resources["num_gpus"] = min(resources["num_gpus"], 1.0)  # an adapter uses one
        return resources


def _share(total: float, count: int) -> float:
    """Ray splits no share across two devices, and counts in ten-thousandths."""
    if total >= count or not total:
        return total // count
    return math.floor(1e4 / math.ceil(count / total)) / 1e4
