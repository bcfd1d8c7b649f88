"""A policy's number of denoising steps."""

from typing import Any

from nori_adapters._common import options
from nori_adapters.lerobot.families import family_of
from nori_bus import Observation

_MAX_NUM_STEPS = 100


class NumSteps:
    def __init__(self, policy: Any) -> None:
        homes = (_home(policy, path) for path in family_of(policy.config.type).num_steps)
        self._fields, self._name = next(home for home in homes if home[1] in home[0])
        # MolmoAct2 may leave it to its base model.
        self._default: int = self._fields[self._name] or policy.model.config.flow_matching_num_steps
        self._most: int = max(getattr(policy.config, "num_train_timesteps", _MAX_NUM_STEPS), self._default)

    def of(self, observation: Observation) -> int:
        return options.count(observation.options, "num_steps", self._most) or self._default

    def apply(self, num_steps: int) -> None:
        self._fields[self._name] = num_steps


def _home(policy: Any, path: str) -> tuple[dict[str, Any], str]:
    """What holds the last name of a dotted path, through attributes and dictionaries, and that name."""
    *owners, name = path.split(".")
    owner = policy
    for each in owners:
        owner = owner[each] if isinstance(owner, dict) else getattr(owner, each)
    return (owner if isinstance(owner, dict) else vars(owner)), name
