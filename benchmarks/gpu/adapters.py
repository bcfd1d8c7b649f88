"""Kinds of node that only this benchmark runs. As a program, it is LeRobot's server for tiny pi0 and pi0.5."""

import numpy as np
from numpy.typing import NDArray

from nori_adapters.lerobot import LeRobotAdapter
from nori_bus import Adapter, Meta, Observation
from tests.support.checkpoints import CAMERAS, JOINTS, NORM_TAG, shrink_pi


class TinyPi(LeRobotAdapter):
    def load(self) -> None:
        shrink_pi()
        super().load()


class OwnGraph(Adapter):
    """Ai2's `predict_action` with its own CUDA graph of the flow loop. Of ours it has only the transport."""

    def __init__(self, model: str, device: str) -> None:
        self._folder, self._device = model, device
        self.meta = Meta(chunk_hz=30, horizon=30, dof=len(JOINTS), cameras=CAMERAS)

    def load(self) -> None:
        import torch
        from lerobot.policies.molmoact2.molmoact2_hf_model.modeling_molmoact2 import MolmoAct2ForConditionalGeneration
        from lerobot.policies.molmoact2.processor_molmoact2 import _load_local_molmoact2_processor

        dtype = torch.float32 if self._device == "cpu" else torch.bfloat16
        model = MolmoAct2ForConditionalGeneration.from_pretrained(self._folder, dtype=dtype)
        self._model, self._processor = model.to(self._device).eval(), _load_local_molmoact2_processor(self._folder)

    def act(self, observation: Observation) -> NDArray[np.float32]:
        import torch

        with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, enabled=self._device != "cpu"):
            output = self._model.predict_action(
                processor=self._processor,
                images=[np.array(image) for image in observation.images.values()],
                task=observation.instruction,
                state=observation.state,
                norm_tag=NORM_TAG,
                inference_action_mode="continuous",
                enable_cuda_graph=True,
            )
        return np.asarray(output.actions[0].float().cpu())


if __name__ == "__main__":
    from lerobot.scripts.lerobot_policy_server import main

    shrink_pi()
    main()
