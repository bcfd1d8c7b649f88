"""`lerobot-policy-server` with SmolVLA in float32. LeRobot loads part of it in bfloat16, which many CPUs emulate."""

from typing import Any
from unittest.mock import patch

from lerobot.policies.smolvla.modeling_smolvla import SmolVLAPolicy
from lerobot.scripts.lerobot_policy_server import main

_load = SmolVLAPolicy.from_pretrained


def _load_in_float32(*arguments: Any, **options: Any) -> Any:
    return _load(*arguments, **options).float()


if __name__ == "__main__":
    with patch.object(SmolVLAPolicy, "from_pretrained", _load_in_float32):
        main()
