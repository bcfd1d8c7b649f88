"""Loading GR00T, from a LeRobot checkpoint or from NVIDIA's own."""

from pathlib import Path
from typing import Any

from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.groot.configuration_groot import GROOT_N1_7_BACKBONE_MODEL, GrootConfig
from lerobot.policies.groot.modeling_groot import GrootPolicy
from lerobot.policies.groot.processor_groot import GrootN17VLMEncodeStep

from nori_adapters._common.runtime import check_nothing_left_random, refusing_mismatches
from nori_adapters.groot.contract import NvidiaContract
from nori_adapters.groot.processors import Postprocessor, Preprocessor
from nori_adapters.lerobot.loading import Loader
from nori_bus import printable
from nori_foreign.lerobot import ACTION, STATE


class GrootLoader(Loader):
    flash_attention = False

    def adjust(self, config: Any) -> None:
        super().adjust(config)
        # It needs CUDA and half precision. LeRobot falls back by itself if it is not installed.
        config.use_flash_attention = self.flash_attention and self.device.type == "cuda" and config.use_bf16


class NvidiaLoader(GrootLoader):
    contract: NvidiaContract

    def read_config(self) -> Any:
        meta, sizes = self.contract.meta, self.contract.sizes
        images = {name: PolicyFeature(FeatureType.VISUAL, (3, *size)) for name, size in meta.image_sizes.items()}
        config = GrootConfig(
            embodiment_tag="",  # our processors choose the robot; given a tag, LeRobot would shorten LIBERO's chunks
            input_features={**images, STATE: PolicyFeature(FeatureType.STATE, (meta.state_dim,))},
            output_features={ACTION: PolicyFeature(FeatureType.ACTION, (meta.dof,))},
            device=self.device.type,
            trust_remote_code=self.trust_remote_code,
        )
        # Set afterwards, since LeRobot replaces values that N1.5 used, such as 50 rows, and refuses paths that name it.
        config.base_model_path = str(self.checkpoint.folder)
        config.max_state_dim, config.max_action_dim = sizes.max_state_dim, sizes.max_action_dim
        config.chunk_size = config.n_action_steps = meta.horizon
        return config

    def load_processors(self, config: Any) -> tuple[Any, Any]:
        qwen = GrootN17VLMEncodeStep(model_name=self._backbone(), trust_remote_code=self.trust_remote_code).proc
        before = Preprocessor(self.contract, qwen, self.device)
        return before, Postprocessor(self.contract, before)

    def _backbone(self) -> str:
        """Whose tokenizer the model reads. A folder that config.json names here stands in for the Hub's."""
        of_model: str = self.checkpoint.config.get("model_name") or GROOT_N1_7_BACKBONE_MODEL
        name = of_model if Path(of_model).is_dir() else self.contract.options.model_name or of_model
        if absent := [path for path in (of_model, name) if Path(path).is_absolute() and not Path(path).exists()]:
            raise self.checkpoint.refusal(
                f"takes its backbone and tokenizer from {printable(absent[0])}, which is not on this machine; copy "
                f"that folder here, or set model_name to {GROOT_N1_7_BACKBONE_MODEL} in config.json and "
                "processor_config.json"
            )
        return name

    def load_policy(self, config: Any) -> Any:
        # Not `from_pretrained`, which takes any single weights file for a LeRobot checkpoint.
        with refusing_mismatches(self.checkpoint):
            policy = GrootPolicy(config)
        check_nothing_left_random(policy._groot_model, self.checkpoint)
        return policy
