"""GR00T before N1.7, which is another architecture, and one that the installed LeRobot has no classes for."""

import re

from nori_adapters._common.checkpoint import Checkpoint

# As model types and Hub ids spell it: gr00t_n1, gr00t_n1_5, Gr00tN1d6, nvidia/GR00T-N1.5-3B.
_VERSION = re.compile(r"gr00t[-_]?n1(?:[._d]?(\d))?(?![a-z\d])", re.IGNORECASE)


def check_groot_version(checkpoint: Checkpoint) -> None:
    """Any other checkpoint passes."""
    config = checkpoint.config
    is_lerobots = config.get("type") == "groot"
    # Only the base's last part: the folders above it may be named after anything.
    name = str(config.get("base_model_path")).rstrip("/").rpartition("/")[2] if is_lerobots else ""
    found = _VERSION.match(name or str(config.get("type") or config.get("model_type")))
    minor = "5" if is_lerobots and config.get("tokenizer_assets_repo") else found and (found[1] or "0")
    if minor and minor < "7":
        version = "N1" if minor == "0" else f"N1.{minor}"
        runner = "lerobot==0.5.1" if is_lerobots else f"Isaac-GR00T's {version} release"
        raise checkpoint.refusal(
            f"is GR00T {version}, and only N1.7 can be served: it has another backbone, so the weights cannot be "
            f"converted; fine-tune nvidia/GR00T-N1.7-3B on the same data, or run this checkpoint with {runner}"
        )
