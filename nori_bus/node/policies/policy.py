"""One served policy: its contract, its worker, and the calls and sessions that wait on it."""

import logging
import math
import secrets
from collections.abc import Callable

from nori_bus.errors import BusError
from nori_bus.node.policies.calls import Answered, Calls, Effects
from nori_bus.node.policies.inputs import InputPicker
from nori_bus.node.policies.open_call import OpenCall, Quota
from nori_bus.node.policies.sessions import Sessions
from nori_bus.node.policies.settings import PolicySettings
from nori_bus.node.policies.worker import Broke, Built, Failed, Finished, Loaded, Report, Streamed, Worker
from nori_bus.node.topics.store import Store
from nori_bus.wire.messages import Part, Status
from nori_bus.wire.meta import Meta

log = logging.getLogger(__name__)


class ServedPolicy:
    """`post` takes each of the worker's reports to the node's loop, which gives it to `hear`."""

    def __init__(
        self, settings: PolicySettings, store: Store, quota: Quota, post: Callable[["ServedPolicy", Report], None]
    ) -> None:
        self.settings = settings
        self.status: Status = "loading"
        self.meta: Meta | None = None
        self.early_meta: Meta | None = None
        self.meta_id = ""  # changes when either meta does
        self.error: str | None = None
        self.broke_s = math.inf  # when its model failed for good
        self.sessions = Sessions()
        self._picker = InputPicker(
            store, settings.cameras, settings.max_age_s, settings.max_skew_s, settings.link_allowance_s
        )
        self.calls = Calls(self._picker, self.sessions, quota)
        self._refusal: BusError | None = BusError("loading", f"the node is still loading {settings.kind}")
        self._takes_pixels = False
        self.worker = Worker(settings, lambda report: post(self, report))

    def admit(self, call: OpenCall, refusal: BusError | None, now_s: float) -> Effects:
        return self.calls.admit(call, refusal or self._refusal, now_s)

    @property
    def could_use_pixels(self) -> bool:
        """Whether a frame is worth decoding before a call asks for it. A busy model is left the cores."""
        return self._takes_pixels and self.calls.free_slots > 0

    def hear(self, report: Report, now_s: float) -> Effects:
        match report:
            case Finished(batch, outcomes, started_s):
                return self.calls.finish(batch, outcomes, started_s, now_s)
            case Streamed(call, data) if not call.is_answered:
                return [Answered(call, Part(id=call.request.id, data=data))]
            case Built(meta):
                self.early_meta, self.meta_id = meta, secrets.token_hex(4)
            case Loaded():
                self.status, self.meta, self.early_meta, self._refusal = "ready", report.meta, None, None
                self.meta_id, self._takes_pixels = secrets.token_hex(4), report.takes_pixels
                self._picker.adopt(report.meta)
                self.calls.set_capacity(report.concurrency, report.max_batch)
                _log_ready(report.meta, report.warm_s)
            case Failed(error):
                self.status, self.error, self.early_meta = "error", error.message, None
                self._refusal = BusError("load_failed", f"the node could not load {self.settings.kind}: {self.error}")
            case Broke(error) if self.status == "ready":
                self.status, self.error, self.broke_s = (
                    "error",
                    f"the model has failed for good: {error.message}",
                    now_s,
                )
                log.error("%s; exiting", self.error)
                # As in an outage, so that a robot tries its next node, and this one again after its restart.
                self._refusal = BusError("unreachable", f"the node is shutting down: {self.error}")
                return self.calls.refuse(lambda call: self._refusal)
        return []


def _log_ready(meta: Meta, warm_s: float) -> None:
    if "act" not in meta.abilities:
        log.info("%s is ready", meta.kind)
    elif meta.chunk_hz is None:
        log.info("%s is ready: a warm call takes %.0f ms", meta.kind, warm_s * 1e3)
        log.warning("the rate of its chunks is known nowhere, so no robot can play them: give --set chunk_hz=")
    else:
        warm_ms, chunk_ms = warm_s * 1e3, meta.horizon / meta.chunk_hz * 1e3
        log.info("%s is ready: a warm call takes %.0f ms, and a chunk lasts %.0f ms", meta.kind, warm_ms, chunk_ms)
        if warm_ms > chunk_ms:
            log.warning("a call takes longer than its chunk lasts, so a robot will pause between chunks")
