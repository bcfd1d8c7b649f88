"""From a checkpoint to LeRobot's policy and processors, with every weight accounted for."""

import json
from dataclasses import dataclass, fields
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot.processor import ProcessorStepRegistry, RelativeActionsProcessorStep, TokenizerProcessorStep
from lerobot.utils.import_utils import register_third_party_plugins

from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.runtime import choose_device, refusing_mismatches
from nori_adapters.lerobot.contract import Contract
from nori_adapters.lerobot.families import FAMILIES
from nori_adapters.lerobot.faults import unknown_type
from nori_adapters.lerobot.inputs import keeps_history
from nori_adapters.lerobot.weights import load_strictly
from nori_bus import BusError, printable
from nori_bus.sdk import listing

# Fields that say how it was trained, which releases and forks add and drop freely.
_TRAINING_ONLY = ("optimizer_", "scheduler_")
# LeRobot 0.5 saved this step, in every pi0 and pi0.5, under another name.
if "delta_actions_processor" not in ProcessorStepRegistry.list():
    ProcessorStepRegistry.register("delta_actions_processor")(type("Delta", (RelativeActionsProcessorStep,), {}))


@dataclass(frozen=True)
class Loaded:
    policy: Any
    before: Any  # the processors
    after: Any
    autocast: torch.dtype | None


class _PeftConfig(msgspec.Struct):
    base_model_name_or_path: str | None = None
    revision: str | None = None


class Loader:
    def __init__(
        self, checkpoint: Checkpoint, contract: Contract, device: str, dtype: str, trust_remote_code: bool
    ) -> None:
        self.checkpoint = checkpoint
        self.contract = contract
        self.device = choose_device(device)
        if dtype == "int8" and self.device.type != "cpu":
            raise BusError("bad_setting", f"dtype=int8 is for a CPU; on {self.device.type}, use dtype=bfloat16")
        # int8 is made from float32, once that has run.
        self.dtype = {"auto": None, "bfloat16": torch.bfloat16}.get(dtype, torch.float32)
        self.trust_remote_code = trust_remote_code

    def load(self) -> Loaded:
        self.checkpoint.fetch()
        config = self.read_config()
        self.adjust(config)
        before, after = self.load_processors(config)  # first: they are quick, and may need a gated tokenizer
        policy = self.load_policy(config).to(self.device).eval()
        if config.type not in FAMILIES and not keeps_history(policy):  # the contract has judged the others
            _check_chunks(policy)
        if self.contract.family.casts_itself:
            return Loaded(policy, before, after, None)
        if self.dtype == torch.float32 or (self.contract.family.mixes_dtypes and self.device.type != "cuda"):
            return Loaded(policy.float(), before, after, None)
        trained_with_amp = config.use_amp and self.device.type == "cuda"
        return Loaded(policy, before, after, torch.float16 if trained_with_amp else None)

    def read_config(self) -> Any:
        policy_type = self.contract.policy_type
        if policy_type not in PreTrainedConfig.get_known_choices():
            register_third_party_plugins()
        if policy_type not in (known := PreTrainedConfig.get_known_choices()):
            raise unknown_type(self.checkpoint, known)
        with TemporaryDirectory() as folder:  # LeRobot reads a config only from a folder, and only as plain UTF-8
            Path(folder, "config.json").write_text(json.dumps(self._known_fields(known[policy_type])))
            config = PreTrainedConfig.from_pretrained(folder, trust_remote_code=self.trust_remote_code)
        config.pretrained_path = self.checkpoint.folder
        return config

    def _known_fields(self, config_class: Any) -> dict[str, Any]:
        saved, known = self.checkpoint.config, {"type", *(field.name for field in fields(config_class))}
        unknown = sorted(saved.keys() - known - set(self.contract.family.dropped_fields))
        if unknown := [name for name in unknown if not name.startswith(_TRAINING_ONLY)]:
            raise self.checkpoint.refusal(
                f"sets {listing(unknown)} in config.json, which LeRobot {version('lerobot')} does not have; install "
                "the LeRobot that trained it, or delete what cannot change the actions"
            )
        return {name: value for name, value in saved.items() if name in known} | {"device": self.device.type}

    def adjust(self, config: Any) -> None:
        config.device = str(self.device)
        wanted: dict[str, Any] = {
            "pretrained_backbone_weights": None,  # a pickle to download, only to be overwritten
            "compile_model": False,  # training's; it would compile again at a moving robot's first guided call
            "per_episode_seed": False,  # the request's seed decides
            "reinit_modules": None,  # it would leave layers that do not fit random
        }
        if not self.contract.every_tick:  # the operator has chosen plain chunks
            wanted["temporal_ensemble_coeff"] = None
        if self.contract.family.cuts_chunk:
            wanted["n_action_steps"] = self.contract.meta.horizon
        if self.dtype and self.contract.family.casts_itself:
            wanted |= {"dtype": self.dtype, "use_bf16": self.dtype == torch.bfloat16}
        for name, value in wanted.items():
            if hasattr(config, name):
                setattr(config, name, value)

    def load_processors(self, config: Any) -> tuple[Any, Any]:
        pipelines = self.contract.pipelines
        assert pipelines is not None
        if pipelines.in_weights:
            before, after = make_pre_post_processors(config, dataset_stats=pipelines.stats)
            for step in before.steps:
                if isinstance(step, TokenizerProcessorStep):
                    step.truncation = False  # those releases never cut an instruction short
            return before, after
        on_device = {
            step.registry_name: {"device": config.device} for step in pipelines.before if "device" in step.config
        }
        on_cpu = {step.registry_name: {"device": "cpu"} for step in pipelines.after if "device" in step.config}
        before, after = make_pre_post_processors(
            config,
            str(self.checkpoint.folder),
            preprocessor_overrides=on_device | pipelines.overrides_before,
            postprocessor_overrides=on_cpu | pipelines.overrides_after,
        )
        return before, after

    def load_policy(self, config: Any) -> Any:
        if not self.checkpoint.has("adapter_config.json"):
            return load_strictly(self.checkpoint, config)
        from peft import PeftModel

        policy = load_strictly(self._peft_base(), config)
        with refusing_mismatches(self.checkpoint):
            adapted = PeftModel.from_pretrained(
                policy, str(self.checkpoint.folder), torch_device=config.device, strict_adapter_check="error"
            )
        return adapted.get_base_model()  # the policy again, with the adapter's layers in place

    def _peft_base(self) -> Checkpoint:
        peft = self.checkpoint.read("adapter_config.json", _PeftConfig)
        name = peft.base_model_name_or_path
        if not name or (Path(name).is_absolute() and not Path(name).exists()):
            raise self.checkpoint.refusal(
                f"is a PEFT adapter whose base model ({printable(name or 'unnamed')}) is not on this machine; "
                "set base_model_name_or_path in its adapter_config.json"
            )
        base = Checkpoint(f"{name}@{peft.revision}" if peft.revision and not Path(name).exists() else name)
        base.fetch()
        return base


def _check_chunks(policy: Any) -> None:
    try:
        if not policy.chunk_inference_spec().current_observation_only:
            raise ValueError("it conditions on its own past calls")
    except ValueError as error:
        raise BusError(
            "load_failed", f"a {policy.config.type} policy cannot be served in chunks: {printable(str(error))}"
        ) from error
