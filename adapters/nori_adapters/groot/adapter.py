"""`lerobot` for GR00T alone, with the older HTTP server's defaults. It also serves NVIDIA's own checkpoints."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from nori_adapters._common.batching import answer_each
from nori_adapters._common.declared import from_variable
from nori_adapters._common.groot_versions import check_groot_version
from nori_adapters.groot.contract import NvidiaContract, read_nvidia_contract
from nori_adapters.lerobot.adapter import Dtype, LeRobotAdapter
from nori_adapters.lerobot.contract import Contract
from nori_bus import BusError, Observation, Prediction

if TYPE_CHECKING:
    from nori_adapters.lerobot.loading import Loader

log = logging.getLogger(__name__)

_LETTERBOX_DOUBT = (
    "frames that are not square go in unpadded, as letter_box_transform says, but early versions of Isaac-GR00T N1.7 "
    "padded them whatever it said: give --set letterbox=true if such a version trained this model, else letterbox=false"
)


class GrootAdapter(LeRobotAdapter):
    only_type = "groot"
    model_variable = "NORI_GROOT_CHECKPOINT"
    default_model = "nvidia/SO_ARM_Starter_Gr00tN17"

    def __init__(
        self,
        model: str = "",
        device: str = "auto",
        dtype: Dtype = "auto",
        horizon: int | None = None,
        embodiment_tag: str | None = None,
        flash_attention: bool | None = None,
        stats: str | None = None,
        trust_remote_code: bool = False,
        chunk_hz: float | None = None,
        joints: tuple[str, ...] = (),
        max_batch: int | None = None,
        letterbox: bool | None = None,
        libero_gripper: bool = False,
        fast: bool | None = None,
        graphs: bool | None = None,
    ) -> None:
        self._embodiment_tag, self._letterbox, self._libero_gripper = embodiment_tag, letterbox, libero_gripper
        self._doubts_letterbox = False
        if flash_attention is None:
            flash_attention = from_variable("NORI_GROOT_FLASH_ATTN", bool, True)
        self._flash_attention = flash_attention
        super().__init__(
            model, device, dtype, horizon, None, stats, trust_remote_code, chunk_hz, joints, fast, max_batch, graphs
        )

    def warm_up(self, observation: Observation) -> Prediction:
        if isinstance(self._contract, NvidiaContract) and any(group.is_pose for group in self._contract.action):
            # The middle of the training range may be all zeros, which is no rotation.
            nudge = np.linspace(0.1, 0.2, len(observation.state), dtype=np.float32)
            observation = replace(observation, state=observation.state + nudge)
        return super().warm_up(observation)

    def act(self, observation: Observation) -> Prediction:
        return self._with_doubt(observation, super().act(self._framed(observation)))

    def act_batch(self, observations: Sequence[Observation]) -> list[Prediction | Exception]:
        outcomes = answer_each(observations, self._framed, lambda _: "all at once", super().act_batch)
        return [
            outcome if isinstance(outcome, Exception) else self._with_doubt(observation, outcome)
            for observation, outcome in zip(observations, outcomes, strict=True)
        ]

    def _framed(self, observation: Observation) -> Observation:
        """Resized while they are still bytes, and one by one, so that cameras may differ in size."""
        contract = self._contract
        if not isinstance(contract, NvidiaContract):
            return observation
        steps = [*observation.past, observation]
        steps = [steps[0]] * (self.meta.history - len(steps)) + steps
        framed = {
            at: {camera: contract.framing.apply(frame) for camera, frame in steps[at].images.items()}
            for at in contract.frame_steps
        }
        *past, now = (replace(steps[at], images=framed.get(at, framed[-1])) for at in range(-self.meta.history, 0))
        return replace(now, past=past)

    def _with_doubt(self, observation: Observation, prediction: Prediction) -> Prediction:
        if self._doubts_letterbox and any(frame.shape[0] != frame.shape[1] for frame in observation.images.values()):
            return replace(prediction, warnings=[*prediction.warnings, _LETTERBOX_DOUBT])
        return prediction

    def _read_contract(self, stats: str | None, min_images: int | None) -> Contract:
        checkpoint = self._checkpoint
        check_groot_version(checkpoint)
        if checkpoint.kind == "groot":
            tag = self._embodiment_tag or stats
            nvidias = read_nvidia_contract(checkpoint, tag, self._horizon, self._letterbox, self._libero_gripper)
            self._doubts_letterbox = self._letterbox is None and nvidias.options.letter_box_transform is False
            if self._doubts_letterbox:
                log.warning("%s", _LETTERBOX_DOUBT)
            return nvidias
        contract, tag = super()._read_contract(stats, min_images), checkpoint.config.get("embodiment_tag")
        if self._embodiment_tag and self._embodiment_tag.lower() != tag:
            raise BusError("bad_setting", "a LeRobot checkpoint serves only the embodiment_tag that it was trained on")
        if self._letterbox is not None or self._libero_gripper:
            raise BusError("bad_setting", "a LeRobot checkpoint's own processors decide letterbox and libero_gripper")
        extra = {**contract.meta.extra, **({"embodiment_tag": tag} if tag else {})}
        return replace(contract, meta=msgspec.structs.replace(contract.meta, extra=extra))

    def _loader(self) -> "Loader":
        from nori_adapters.groot.loading import GrootLoader, NvidiaLoader

        loader_class = NvidiaLoader if self._checkpoint.kind == "groot" else GrootLoader
        loader = loader_class(self._checkpoint, self._contract, self._device, self._dtype, self._trust_remote_code)
        loader.flash_attention = self._flash_attention
        return loader
