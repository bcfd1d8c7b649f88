"""The adapter's settings and meta. Nothing here imports torch before `load`."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec.structs import replace

from nori_adapters._common.batching import answer_each, checked_max_batch
from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.declared import Declared, from_variable, read_sidecar, required_model
from nori_adapters._common.groot_versions import check_groot_version
from nori_adapters.lerobot.contract import Contract, read_contract
from nori_adapters.lerobot.dataset import Dataset, read_dataset
from nori_adapters.lerobot.faults import explaining
from nori_bus import Adapter, BusError, Observation, Prediction
from nori_bus.sdk import needs_extra

if TYPE_CHECKING:
    from nori_adapters.lerobot.loading import Loader

log = logging.getLogger(__name__)

Dtype = Literal["auto", "float32", "bfloat16", "int8"]

_OLD_DEFAULT_HZ = 15.0


class LeRobotAdapter(Adapter):
    # Set by the kinds that stand in for the older HTTP server's, which also read its variables.
    only_type: ClassVar[str | None] = None
    model_variable: ClassVar[str | None] = None
    default_model: ClassVar[str] = ""

    def __init__(
        self,
        model: str = "",
        device: str = "auto",
        dtype: Dtype = "auto",
        horizon: int | None = None,
        min_images: int | None = None,
        stats: str | None = None,
        trust_remote_code: bool = False,
        chunk_hz: float | None = None,
        joints: tuple[str, ...] = (),
        fast: bool | None = None,
        max_batch: int | None = None,
        graphs: bool | None = None,
        *,
        every_tick: bool = False,
    ) -> None:
        self._fast, self._graphs, self._asked_max_batch = fast, graphs, checked_max_batch(max_batch)
        self._device, self._dtype, self._trust_remote_code = device, dtype, trust_remote_code
        self._horizon, self._every_tick = horizon, every_tick
        self._stats, self._min_images = stats, min_images
        self._checkpoint = Checkpoint(required_model(model, self.model_variable, self.default_model))
        self._contract = self._read_contract(stats, min_images)
        # Settings, then variables, then nori_meta.json, then the checkpoint, then its data set.
        stated = Declared(chunk_hz=chunk_hz, joints=joints).over(self._variables()).over(read_sidecar(self._checkpoint))
        declared, dataset = self._declare(stated)
        self.meta = replace(
            self._contract.meta,
            image_sizes=self._image_sizes(dataset),
            chunk_hz=declared.chunk_hz,
            history_hz=declared.chunk_hz and declared.chunk_hz / self._contract.history_stride,
            joints=declared.joints,
            state_names=declared.state_names,
            units=declared.units,
            **declared.meaning(stated),
        )

    def load(self) -> None:
        if self._contract.pipelines and self._contract.pipelines.awaits_weights:
            self._read_stats_in_weights()
        if self._contract.stepwise:
            self._load_stepper()
            return
        with needs_extra("lerobot"), self._explaining():
            from nori_adapters._common.runtime import warn_of_slow_bfloat16
            from nori_adapters.lerobot.engine import Engine
            from nori_adapters.lerobot.speed.tuning import Tuner

            self._engine = Engine(self._loader().load(), self._contract)
            tuner = Tuner(self._engine, self.meta, self._framed)
            self.max_batch = tuner.tune(self._dtype, self._fast, self._graphs, self._asked_max_batch)
        warn_of_slow_bfloat16(self._engine.runtime)
        self.meta = replace(
            self.meta,
            supports_rtc=self._engine.supports_rtc,
            runtime=self._engine.runtime,
        )

    def warm_up(self, observation: Observation) -> Prediction:
        with self._explaining():  # GR00T fetches its tokenizer on the first call
            prediction = self.act(observation)
        self._checkpoint.check_finite(prediction.actions)
        return prediction

    def act(self, observation: Observation) -> Prediction:
        if self._contract.stepwise:
            return self._stepper.predict(observation)
        return self._engine.predict([self._engine.prepare(observation)])[0]

    def act_batch(self, observations: Sequence[Observation]) -> list[Prediction | Exception]:
        if self._contract.stepwise:
            return answer_each(observations, self.act, id, list)
        engine = self._engine
        return answer_each(observations, engine.prepare, engine.shape if self.max_batch > 1 else id, engine.predict)

    def _framed(self, observation: Observation) -> Observation:
        """A kind that resizes frames itself does so here, so that graphs are recorded at the size that it gives."""
        return observation

    def _read_contract(self, stats: str | None, min_images: int | None) -> Contract:
        checkpoint = self._checkpoint
        check_groot_version(checkpoint)
        if checkpoint.kind != "lerobot" or self.only_type not in (None, checkpoint.config["type"]):
            raise checkpoint.wrong_type(f"type {self.only_type}" if self.only_type else "a LeRobot one")
        return read_contract(checkpoint, stats, self._horizon, min_images, self._every_tick)

    def _loader(self) -> "Loader":
        from nori_adapters.lerobot.loading import Loader

        return Loader(self._checkpoint, self._contract, self._device, self._dtype, self._trust_remote_code)

    def _read_stats_in_weights(self) -> None:
        self._checkpoint.fetch()
        self._contract = self._read_contract(self._stats, self._min_images)
        self.meta = replace(self.meta, state_min=self._contract.meta.state_min, state_max=self._contract.meta.state_max)

    def _load_stepper(self) -> None:
        if self._dtype == "int8" or (self._dtype == "bfloat16" and not self._contract.family.casts_itself):
            raise BusError(
                "bad_setting", f"dtype={self._dtype} is not supported for a policy that runs through select_action"
            )
        if self._fast or self._graphs or (self._asked_max_batch or 1) > 1:
            log.warning("fast, graphs and max_batch change nothing for a policy that runs through select_action")
        with needs_extra("lerobot"), self._explaining():
            from nori_adapters.lerobot.stepping import Stepper

            self._stepper = Stepper(self._loader().load(), self._contract)
        self.meta = replace(self.meta, runtime=self._stepper.runtime)

    def _explaining(self) -> AbstractContextManager[None]:
        return explaining(self._checkpoint, self._contract.pipelines)

    def _image_sizes(self, dataset: Dataset) -> dict[str, tuple[int, int]]:
        """A fine-tune of a type that resizes has its base model's sizes in its config."""
        sizes = self._contract.meta.image_sizes
        if not self._contract.family.masks_absent_cameras:
            return sizes
        return {camera: dataset.image_size(camera) or size for camera, size in sizes.items()}

    def _declare(self, stated: Declared) -> tuple[Declared, Dataset]:
        known = stated.over(self._contract.declared)
        dataset = read_dataset(self._checkpoint, ask_hub=not (known.chunk_hz and known.joints))
        declared = stated.over(self._fitting(self._contract.declared.over(dataset.declared)))
        if self.only_type and not declared.chunk_hz:
            log.warning(
                "the checkpoint does not state its rate, so %g Hz is assumed; give --set chunk_hz=", _OLD_DEFAULT_HZ
            )
            declared = replace(declared, chunk_hz=_OLD_DEFAULT_HZ)
        return declared, dataset

    def _variables(self) -> Declared:
        if not self.only_type:
            return Declared()
        return Declared(
            chunk_hz=from_variable("NORI_CHUNK_HZ", float, None),
            joints=from_variable("NORI_JOINT_NAMES", tuple[str, ...], ()),
        )

    def _fitting(self, found: Declared) -> Declared:
        """Without names that do not fit, as when the data set has changed since training."""
        meta = self._contract.meta
        # State that is named like the joints follows them when the operator renames those.
        named_apart = len(found.state_names) == meta.state_dim and found.state_names != found.joints
        return replace(
            found,
            joints=found.joints if len(found.joints) == meta.dof else (),
            state_names=found.state_names if named_apart else (),
        )
