"""NVIDIA's processor_config.json. Each option is a field here, is known not to matter, or is refused by name."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from nori_adapters._common.checkpoint import Checkpoint
from nori_bus import printable
from nori_bus.sdk import listing

T = TypeVar("T", bound=msgspec.Struct)

Side = Annotated[int, msgspec.Meta(ge=1, le=4096)]  # in pixels
Indices = Annotated[list[int], msgspec.Meta(min_length=1)]

_ONLY_FOR_TRAINING = ("color_jitter_params", "extra_augmentation_config", "random_rotation_angle", "state_dropout_prob")
_SET_BY_THE_MODEL = ("max_action_dim", "max_action_horizon", "max_state_dim")  # config.json has the weights' own
_NEVER_READ = ("use_mean_std",)  # NVIDIA's processor goes by `mean_std_embedding_keys` alone


class ActionConfig(msgspec.Struct):
    rep: Literal["ABSOLUTE", "RELATIVE", "DELTA"] = "ABSOLUTE"
    type: Literal["NON_EEF", "EEF"] = "NON_EEF"
    format: Literal["DEFAULT", "XYZ_ROT6D", "XYZ_ROTVEC"] = "DEFAULT"
    state_key: str | None = None


class Modality(msgspec.Struct):
    modality_keys: Annotated[list[str], msgspec.Meta(min_length=1)]
    delta_indices: Indices = msgspec.field(default_factory=lambda: [0])
    sin_cos_embedding_keys: list[str] | None = None
    mean_std_embedding_keys: list[str] | None = None
    action_configs: list[ActionConfig] | None = None
    exclude_state: bool = False


class Options(msgspec.Struct):
    """The defaults are NVIDIA's."""

    modality_configs: dict[str, dict[str, dict[str, Any]]]  # tag -> video, state, action or language -> fields
    model_name: str | None = None
    model_type: Literal["qwen"] = "qwen"
    formalize_language: bool = True

    use_percentiles: bool = False
    clip_outliers: bool = True
    apply_sincos_state_encoding: bool = False
    use_relative_action: bool = False
    exclude_state: bool = False

    letter_box_transform: bool | None = None
    use_albumentations: bool = False
    image_target_size: tuple[Side, Side] | None = None
    image_crop_size: tuple[Side, Side] | None = None
    shortest_image_edge: Side | None = 256
    crop_fraction: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = 0.95


class _File(msgspec.Struct):
    processor_kwargs: dict[str, Any]


def processor_file(checkpoint: Checkpoint, name: str) -> str:
    """NVIDIA's fine-tuning leaves the last model's files in `processor/`, and the others' beside the weights."""
    is_apart = checkpoint.has("processor/processor_config.json") and not checkpoint.has("processor_config.json")
    return f"processor/{name}" if is_apart else name


def read_options(checkpoint: Checkpoint) -> Options:
    fields = checkpoint.read(processor_file(checkpoint, "processor_config.json"), _File).processor_kwargs
    return _read(
        checkpoint, fields, Options, "processor_kwargs", (*_ONLY_FOR_TRAINING, *_SET_BY_THE_MODEL, *_NEVER_READ)
    )


def read_modalities(checkpoint: Checkpoint, options: Options, tag: str) -> dict[str, Modality]:
    """Video, state and action, and language if it is there. NVIDIA's policy reads no others."""
    written = options.modality_configs[tag]
    names = ("video", "state", "action", *(["language"] if "language" in written else []))
    return {name: _read(checkpoint, written.get(name, {}), Modality, f"{tag}.{name}") for name in names}


def _read(
    checkpoint: Checkpoint, fields: Mapping[str, Any], shape: type[T], where: str, idle: Collection[str] = ()
) -> T:
    # Forks of Isaac-GR00T add options. One that is off leaves the result as NVIDIA's own code gives it.
    if unknown := [name for name, value in fields.items() if value and name not in (*shape.__struct_fields__, *idle)]:
        raise checkpoint.refusal(
            f"sets {listing(unknown)} under {printable(where)} in processor_config.json, which this kind cannot "
            "apply; if that does not change the actions, delete it from the file"
        )
    try:
        return msgspec.convert(fields, shape)
    except msgspec.ValidationError as error:
        raise checkpoint.refusal(printable(f"describes {where} wrongly in processor_config.json: {error}")) from None
