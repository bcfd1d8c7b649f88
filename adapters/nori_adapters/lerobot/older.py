"""Checkpoints from before LeRobot 0.4, which have no processor files: their stats are tensors among the weights."""

import re
from typing import Any

import msgspec

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters.lerobot.config import Config
from nori_adapters.lerobot.families import family_of
from nori_bus import printable
from nori_bus.sdk import Floats

# As in normalize_inputs.buffer_observation_state.mean, or with a data set's name, normalize_inputs.so100_buffer_...
STAT_IN_WEIGHTS = re.compile(r"(normalize_inputs|normalize_targets|unnormalize_outputs)\.(?:(.+?)_)??buffer_(.+)")


def implied_normaliser(checkpoint: Checkpoint, config: Config) -> dict[str, Any]:
    """The settings of the processor step that does what the policy's own layers did."""
    has_none = checkpoint.has_weights and not any(
        STAT_IN_WEIGHTS.match(name) for file in checkpoint.weights() for name in file.entries
    )
    if has_none or config.normalization_mapping is None:
        raise checkpoint.refusal(
            "has no policy_preprocessor.json and no stats among its weights, so its normalisation stats are missing, "
            "and migrate_policy_normalization cannot recover them; copy the policy_* files that were saved with it"
        )
    if not family_of(config.type).unchanged_since_0_3:
        raise checkpoint.refusal(
            f"has no policy_preprocessor.json, as before LeRobot 0.4, and {printable(config.type)} has been "
            "rewritten since; copy its policy_* files if it has any, or train it again"
        )
    if config.adapt_to_pi_aloha:
        raise checkpoint.refusal(
            "is from before LeRobot 0.4 and has adapt_to_pi_aloha, which converted joints before normalising them, "
            "and today does so after; train it again"
        )
    features = msgspec.to_builtins(config.input_features | config.output_features)
    return {"features": features, "norm_map": config.normalization_mapping}


def stats_in_weights(checkpoint: Checkpoint) -> dict[str, Floats]:
    """Under the names that LeRobot's migration gives them, in which each `_` has become a `.`."""
    stats = {}
    for file in checkpoint.weights():
        found = [match for name in file.entries if (match := STAT_IN_WEIGHTS.match(name))]
        for match in found:
            owner, data_set, rest = match.groups()
            if owner != "normalize_targets":  # only training reads those
                name = (f"{data_set}.buffer." if data_set else "") + rest.replace("_", ".")
                stats[name] = file.arrays([match.string])[match.string]
    return stats
