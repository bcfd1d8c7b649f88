"""The adapter's settings and meta. Nothing here imports torch before `load`."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec.structs import replace

from nori_adapters._common.batching import answer_each
from nori_adapters._common.checkpoint import Checkpoint
from nori_adapters._common.declared import Declared, from_variable, read_sidecar, required_model
from nori_adapters._common.hub import explaining_hub_errors
from nori_adapters.lerobot.contract import Contract, read_contract
from nori_adapters.lerobot.dataset import read_dataset
from nori_bus import Adapter, Observation, Prediction
from nori_bus.errors import BusError, needs_extra

if TYPE_CHECKING:
    from nori_adapters.lerobot.loading import Loader

log = logging.getLogger(__name__)

Dtype = Literal["auto", "float32", "bfloat16", "int8"]

_OLD_DEFAULT_HZ = 15.0
_MAX_MAX_BATCH = 1024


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
    ) -> None:
        if max_batch is not None and not 1 <= max_batch <= _MAX_MAX_BATCH:
            raise BusError("bad_setting", f"max_batch is {max_batch}; give 1 to {_MAX_MAX_BATCH}")
        self._fast, self._asked_max_batch = fast, max_batch
        self._device, self._dtype, self._trust_remote_code = device, dtype, trust_remote_code
        self._horizon = horizon
        self._checkpoint = Checkpoint(required_model(model, self.model_variable, self.default_model))
        self._contract = self._read_contract(stats, min_images)
        declared = self._declare(Declared(chunk_hz=chunk_hz, joints=joints))
        self.meta = replace(
            self._contract.meta,
            chunk_hz=declared.chunk_hz,
            history_hz=declared.chunk_hz and declared.chunk_hz / self._contract.history_stride,
            joints=declared.joints,
            state_names=declared.state_names,
            units=declared.units,
        )

    def load(self) -> None:
        with needs_extra("lerobot"), self._explaining_hub_errors():
            from nori_adapters._common.runtime import warn_of_slow_bfloat16
            from nori_adapters.lerobot.engine import Engine
            from nori_adapters.lerobot.speed.tuning import Tuner

            self._engine = Engine(self._loader().load(), self._contract)
            tuner = Tuner(self._engine, self.meta)
            tuner.speed_up(self._dtype, self._fast)
            self.max_batch = tuner.max_batch(self._asked_max_batch)
        warn_of_slow_bfloat16(self._engine.runtime)
        self.meta = replace(
            self.meta,
            supports_rtc=self._engine.supports_rtc,
            runtime=self._engine.runtime,
        )

    def warm_up(self, observation: Observation) -> None:
        with self._explaining_hub_errors():  # GR00T fetches its tokenizer on the first call
            self._checkpoint.check_finite(self.act(observation).actions)

    def act(self, observation: Observation) -> Prediction:
        return self._engine.predict([self._engine.prepare(observation)])[0]

    def act_batch(self, observations: Sequence[Observation]) -> list[Prediction | Exception]:
        engine = self._engine
        return answer_each(observations, engine.prepare, engine.shape if self.max_batch > 1 else id, engine.predict)

    def _read_contract(self, stats: str | None, min_images: int | None) -> Contract:
        checkpoint = self._checkpoint
        if checkpoint.kind != "lerobot" or self.only_type not in (None, checkpoint.config["type"]):
            raise checkpoint.wrong_type(f"type {self.only_type}" if self.only_type else "a LeRobot one")
        return read_contract(checkpoint, stats, self._horizon, min_images)

    def _loader(self) -> "Loader":
        from nori_adapters.lerobot.loading import Loader

        return Loader(self._checkpoint, self._contract, self._device, self._dtype, self._trust_remote_code)

    def _explaining_hub_errors(self) -> AbstractContextManager[None]:
        return explaining_hub_errors(f"a base model or tokenizer that {self._checkpoint.source} names")

    def _declare(self, settings: Declared) -> Declared:
        """Settings, then variables, then nori_meta.json, then the checkpoint, then its data set."""
        stated = settings.over(self._variables()).over(read_sidecar(self._checkpoint))
        known = stated.over(self._contract.declared)
        dataset = read_dataset(self._checkpoint, ask_hub=not (known.chunk_hz and known.joints))
        declared = stated.over(self._fitting(self._contract.declared.over(dataset)))
        if self.only_type and not declared.chunk_hz:
            log.warning(
                "the checkpoint's rate is known nowhere, so %g Hz is assumed; give --set chunk_hz=", _OLD_DEFAULT_HZ
            )
            return replace(declared, chunk_hz=_OLD_DEFAULT_HZ)
        return declared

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
