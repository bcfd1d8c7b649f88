"""The adapter's settings, meta and abilities. Nothing here imports torch before `load`."""

from collections.abc import Sequence
from dataclasses import replace as replace_fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from msgspec.structs import replace

from nori_adapters._common import options
from nori_adapters._common.batching import answer_each, checked_max_batch
from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.declared import Declared, from_variable, read_sidecar, required_model
from nori_adapters._common.joint_map import JointMap
from nori_adapters.molmoact2.contract import read_contract
from nori_adapters.molmoact2.points import parse_points
from nori_bus import Adapter, BusError, Observation, Prediction
from nori_bus.sdk import listing, needs_extra

if TYPE_CHECKING:
    from nori_adapters.molmoact2.model import PreparedCall

_DEFAULT_MODEL = "allenai/MolmoAct2-SO100_101"
_DEFAULT_NEW_TOKENS = 96
_MAX_NEW_TOKENS = 2048


class MolmoAct2Adapter(Adapter):
    def __init__(
        self,
        model: str = "",
        norm_tag: str | None = None,
        device: str = "auto",
        dtype: Literal["auto", "float32", "bfloat16"] = "auto",
        joint_scales: tuple[float, ...] = (),
        joint_offsets: tuple[float, ...] = (),
        trust_remote_code: bool = False,
        joints: tuple[str, ...] = (),
        camera_order: tuple[str, ...] = (),
        depth_reasoning: bool | None = None,
        fast: bool | None = None,
        graphs: bool | None = None,
        max_batch: int | None = None,
    ) -> None:
        self._speed = fast, graphs, checked_max_batch(max_batch)
        if dtype == "auto" and (bf16 := from_variable("MOLMOACT_BF16", bool, None)) is not None:
            dtype = "bfloat16" if bf16 else "float32"
        self._device, self._dtype, self._trust_remote_code = device, dtype, trust_remote_code
        self._checkpoint = Checkpoint(required_model(model, "MOLMOACT_REPO", _DEFAULT_MODEL))
        norm_tag = norm_tag or from_variable("MOLMOACT_NORM_TAG", str, None)
        meta, own = read_contract(self._checkpoint, norm_tag, camera_order, depth_reasoning)
        self._map = self._state_map = JointMap(meta.dof, joint_scales, joint_offsets)
        if meta.state_dim != meta.dof:
            if joint_scales or joint_offsets:
                raise BusError("bad_setting", "joint_scales and joint_offsets need a state with one value per joint")
            self._state_map = JointMap(meta.state_dim or 0)
        if joint_scales or joint_offsets:  # a robot must not go over to a node whose actions mean something else
            meta = replace(meta, checkpoint=self._checkpoint.identity(meta.checkpoint, joint_scales, joint_offsets))
        if any(abs(scale) != 1 for scale in joint_scales):
            own = replace(own, units=None)  # they are the robot's now
        stated = Declared(joints=joints or from_variable("NORI_JOINT_NAMES", tuple[str, ...], ()))
        stated = stated.over(read_sidecar(self._checkpoint))
        declared = stated.over(own)
        state_min, state_max = self._state_map.range_for_robot((meta.state_min, meta.state_max))
        self.meta = replace(
            meta,
            chunk_hz=declared.chunk_hz,
            joints=declared.joints,
            state_names=declared.state_names,
            units=declared.units,
            **declared.meaning(stated),
            state_min=state_min,
            state_max=state_max,
            extra={**meta.extra, "joints_declared": bool(stated.joints)},
        )

    def load(self) -> None:
        with needs_extra("lerobot"):
            from nori_adapters.molmoact2.model import Model

            self._model = Model(self._checkpoint, self.meta, self._device, self._dtype, self._trust_remote_code)
            self.max_batch = self._model.tune(*self._speed)
        self.meta = replace(self.meta, runtime=self._model.runtime)

    def warm_up(self, observation: Observation) -> Prediction:
        prediction = self.act(observation)
        self._checkpoint.check_finite(prediction.actions)
        return prediction

    def act(self, observation: Observation) -> Prediction:
        return self._predict([self._prepare(observation)])[0]

    def act_batch(self, observations: Sequence[Observation]) -> list[Prediction | Exception]:
        return answer_each(observations, self._prepare, self._model.shape, self._predict)

    def point(self, observation: Observation) -> dict[str, Any]:
        if len(observation.images) != 1:
            raise BusError("bad_input", f"point takes one image, not {len(observation.images)}")
        options.check_plain_text(observation.instruction)
        (image,) = observation.images.values()
        most = options.count(observation.options, "max_new_tokens", _MAX_NEW_TOKENS) or _DEFAULT_NEW_TOKENS
        prompt = f"Point to {observation.instruction}."
        raw = self._model.answer(np.array(image), prompt, most, observation)
        return {"raw": raw, "points": parse_points(raw)}

    def _prepare(self, observation: Observation) -> "PreparedCall":
        options.check_plain_text(observation.instruction)
        continuation = observation.continuation
        return self._model.prepare(
            replace_fields(
                observation,
                state=self._state_map.to_model(observation.state),
                continuation=continuation and replace(continuation, actions=self._map.to_model(continuation.actions)),
            )
        )

    def _predict(self, calls: Sequence["PreparedCall"]) -> list[Prediction]:
        return list(map(self._for_robot, calls, self._model.predict(calls)))

    def _for_robot(self, call: "PreparedCall", prediction: Prediction) -> Prediction:
        absent = [name for name in self.meta.cameras if name not in call.observation.images]
        return replace_fields(
            prediction,
            actions=self._map.to_robot(prediction.actions),
            warnings=[f"the model ran without camera {listing(absent)}"] if absent else [],
        )
