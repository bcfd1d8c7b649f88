"""The `--policy.*` flags. What a checkpoint's config would say comes from the node."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.utils.constants import ACTION

from nori_bus import BusError, Client, printable
from nori_bus.sdk import check_positions, listing, wait_aloud

log = logging.getLogger(__name__)


@PreTrainedConfig.register_subclass("nori_bus")
@dataclass
class NoriBusConfig(PreTrainedConfig):  # type: ignore[misc]
    # The node's address. Default: $NORI_BUS_NODE, or this machine.
    node: str | None = None
    # The key folder. Default: $NORI_BUS_KEYS, or ~/.config/nori-bus/keys.
    keys: str | None = None
    # No keys and no encryption.
    insecure: bool = False
    # This robot's name on the bus. Default: the key's.
    robot: str | None = None
    # One of the node's policies. Default: the node's.
    policy: str | None = None
    # jpeg or raw. Default: jpeg in lerobot-rollout, and raw elsewhere.
    encoding: str | None = None
    # How many rows of a chunk are played before the next is asked for. Default: all.
    n_action_steps: int | None = None
    # The longest wait for one chunk.
    timeout_s: float = 10.0
    # The longest wait for the node to come up and load its model.
    ready_timeout_s: float = 60.0
    # Run a policy that gives deltas or velocities. LeRobot passes them to the robot as they are.
    any_action_kinds: bool = False

    device: str | None = "cpu"
    pretrained_path: Path | None = Path("nori-bus")  # LeRobot wants one; nothing reads it

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding not in (None, "jpeg", "raw"):
            raise BusError("bad_setting", f"--policy.encoding is jpeg or raw, not {printable(str(self.encoding))}")
        if self.n_action_steps is not None and self.n_action_steps < 1:
            raise BusError("bad_setting", f"--policy.n_action_steps must be at least 1, not {self.n_action_steps}")
        with self.connect() as bus:
            meta = wait_aloud(bus, self.ready_timeout_s)
        if "act" not in meta.abilities:
            raise BusError("unsupported", f"kind {meta.kind} cannot act; it offers {listing(meta.abilities)}")
        remedy = "if the robot or the environment takes them, give --policy.any_action_kinds=true"
        if not self.any_action_kinds and (warning := check_positions(meta, remedy)):
            log.warning("%s", warning)
        self.n_obs_steps = meta.history
        self.output_features = {ACTION: PolicyFeature(FeatureType.ACTION, (meta.dof,))}

    def connect(self) -> Client:
        return Client(self.node, self.keys, self.robot, insecure=self.insecure, policy=self.policy)

    def validate_features(self) -> None:
        """The node checks every call against its policy."""

    def get_optimizer_preset(self) -> NoReturn:
        raise BusError("unsupported", "a policy on a node cannot be trained")

    get_scheduler_preset = get_optimizer_preset
    observation_delta_indices = action_delta_indices = reward_delta_indices = None
