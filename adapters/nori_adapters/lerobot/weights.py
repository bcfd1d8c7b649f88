"""A policy with its checkpoint's weights: none left random, and none left over."""

from typing import Any

from lerobot.policies.factory import get_policy_class

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.runtime import mismatched_weights, refusing_mismatches
from nori_adapters.lerobot.families import family_of
from nori_adapters.lerobot.older import STAT_IN_WEIGHTS

_COMPILED = "_orig_mod."  # torch.compile puts this in the names of the layers that it wraps


def load_strictly(checkpoint: Checkpoint, config: Any) -> Any:
    policy_class = get_policy_class(config.type)
    names = [name for file in checkpoint.weights() for name in file.entries]
    if family_of(config.type).hides_load_errors or any(STAT_IN_WEIGHTS.match(n) or _COMPILED in n for n in names):
        policy_class = _watched(policy_class)
    with refusing_mismatches(checkpoint):
        policy = policy_class.from_pretrained(str(checkpoint.folder), config=config, strict=True)
    if fault := getattr(policy, "load_error", None):
        raise mismatched_weights(checkpoint, fault)
    return policy


def _watched(policy_class: Any) -> Any:
    """A subclass, so that each type's own `from_pretrained` still converts the names that it knows."""

    class Watched(policy_class):  # type: ignore[misc]
        load_error: str | None = "none were read"

        def load_state_dict(self, weights: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
            own = {
                name.replace(_COMPILED, ""): each for name, each in weights.items() if not STAT_IN_WEIGHTS.match(name)
            }
            try:
                result = super().load_state_dict(own, *args, **kwargs)
            except RuntimeError as error:
                self.load_error = str(error)
                raise
            self.load_error = None
            return result

    return Watched
