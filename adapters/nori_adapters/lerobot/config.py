"""The fields of a LeRobot config.json that decide a contract, whichever type has them."""

from typing import Any

import msgspec


class Feature(msgspec.Struct):
    type: str
    shape: tuple[int, ...]


class Config(msgspec.Struct):
    type: str
    input_features: dict[str, Feature]
    output_features: dict[str, Feature]
    normalization_mapping: dict[str, str] | None = None
    # Rows
    n_action_steps: int | None = None
    chunk_size: int | None = None
    action_chunk_size: int | None = None
    action_horizon: int | None = None
    inference_action_horizon: int | None = None
    n_action_repeats: int = 1
    temporal_ensemble_coeff: float | None = None
    fps: float | None = None
    # What is in a row
    action_feature_names: Any = None
    dataset_feature_names: dict[str, Any] | None = None
    action_mode: Any = None
    control_mode: Any = None
    action_representation: Any = None
    postprocess_action_dim: int | None = None
    num_discrete_actions: int | None = None
    adapt_to_pi_aloha: bool = False
    inference_action_mode: str | None = "continuous"
    joint_signs: list[float] | None = None
    joint_offsets: list[float] | None = None
    load_action_modules: bool = True
    # The past
    n_obs_steps: int = 1
    use_visual_memory: bool = False
    use_proprioceptive_memory: bool = False
    memory_frames: int = 1
    memory_stride: int = 1
    past_obs_steps: int = 0
    video_stride: int = 1
    condition_on_past_actions: bool = False
