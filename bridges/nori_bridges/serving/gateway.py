"""A bridge's side of the bus: one client, its stop latch, and the threads that blocking calls run on."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec

from nori_bridges.serving.settings import Settings
from nori_bridges.serving.unreset import UnresetSessions
from nori_bus import BusError, Chunk, Client, Description, Meta, Result, printable
from nori_bus.sdk import check_positions, listing
from nori_bus.sdk.limits import MAX_CALLS_AT_ONCE, MAX_INSTRUCTION_CHARS

log = logging.getLogger(__name__)

T = TypeVar("T")

_WATCH_EVERY_S = 0.2
_PROBE_S = 0.5
_RENEW_THREADS_S = 5.0

_AWAY = "the policy node is out of reach; try again"
_ALLOW_KINDS = "if the client expects them, start the bridge with --any-action-kinds"
_SEE_LOG = "the bridge's log says why"
_KEY_REFUSED = f"the policy node does not accept the bridge's key; {_SEE_LOG}"
# What the node says under these codes can hold paths and addresses, so only the log gets it.
_PUBLIC_TEXT = {
    "bad_keys": _KEY_REFUSED,
    "bad_setting": f"the policy is set up wrongly; {_SEE_LOG}",
    "forbidden": _KEY_REFUSED,
    "handshake_failed": _KEY_REFUSED,
    "load_failed": f"the policy could not be loaded; {_SEE_LOG}",
    "model_error": f"the model failed; {_SEE_LOG}",
    "out_of_memory": "the model ran out of memory",
    "timeout": "the policy did not answer in time; try again",
    "unauthorized": _KEY_REFUSED,
    "unreachable": _AWAY,
}


class OverLimitError(BusError):
    """A limit that the older servers count as a bad field, not as 413."""

    def __init__(self, message: str) -> None:
        super().__init__("too_large", message)


class Gateway:
    """Every BusError that its methods raise is fit to show to a stranger.

    `on_ready` is called, on another thread, each time that a node or a new version becomes ready.
    """

    def __init__(self, settings: Settings, on_ready: Callable[[Meta], None] = lambda meta: None) -> None:
        # Beside --keys, --insecure is only about the bridge's own clients.
        insecure = settings.insecure and settings.keys is None
        self.bus = Client(settings.node, settings.keys, insecure=insecure, policy=settings.policy)
        self._unreset = UnresetSessions()
        self._timeout_s = settings.timeout_s
        self._on_ready = on_ready
        self._any_action_kinds = settings.any_action_kinds
        self._warned: str | None = None
        if (problem := self._probe()) and not problem.retryable:
            self.bus.close()
            raise problem
        self._latch = self.bus.obey()
        self._threads, self._threads_made_s = _new_pool(), time.monotonic()
        self._room = threading.Semaphore(MAX_CALLS_AT_ONCE)
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="nori-bridge-watch", daemon=True)
        self._watcher.start()

    def __enter__(self) -> "Gateway":
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        self.bus.close()
        self._threads.shutdown()
        self._watcher.join()

    def meta(self, ability: str | None = None) -> Meta:
        """The ready policy's contract, with no wait. Otherwise it raises why there is none, or none with `ability`."""
        description = self.bus.description
        if description is None:
            raise BusError("unreachable", _AWAY)
        if description.status == "error":
            raise BusError("load_failed", _PUBLIC_TEXT["load_failed"])
        if description.meta is None:
            raise BusError("loading", "the policy is still loading; try again")
        meta = description.meta
        if ability and ability not in meta.abilities:
            raise BusError("unsupported", f"kind {meta.kind} offers no {ability}, only {listing(meta.abilities)}")
        return meta

    def meta_to_act(self) -> Meta:
        """As `meta`, but a stop comes first: it holds even while the node is away."""
        self._check_not_stopped()
        return self.meta("act")

    async def in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run what blocks (`act`, `call`, `reset`, decoding) off the event loop."""
        if not self._room.acquire(blocking=False):
            raise BusError("busy", f"the bridge is at its limit of {MAX_CALLS_AT_ONCE} requests at once; try again")
        if time.monotonic() - self._threads_made_s > _RENEW_THREADS_S:  # a pool never shrinks after a burst
            self._threads.shutdown(wait=False)
            self._threads, self._threads_made_s = _new_pool(), time.monotonic()
        job = self._threads.submit(work, *arguments)
        job.add_done_callback(lambda _: self._room.release())
        outcome = asyncio.wrap_future(job)
        try:
            # A call that starts just as the node dies would go on dialling until its deadline.
            while not (await asyncio.wait([outcome], timeout=_PROBE_S))[0]:
                if self.bus.description is None:
                    raise BusError("unreachable", _AWAY)
            return outcome.result()
        finally:
            outcome.cancel()

    def act(self, instruction: str, *, has_resets: bool = False, **arguments: Any) -> Chunk:
        """`Client.act`, with arrays sent losslessly. `has_resets`: the client says when its episodes end."""
        self.meta_to_act()
        _check_length(instruction)
        act = partial(self.bus.act, instruction, encoding="raw", timeout_s=self._timeout_s, **arguments)
        chunk = _publicly(act) if has_resets else self._without_resets(act)
        self._check_not_stopped()
        # No fixed protocol can say what an action means.
        if not self._any_action_kinds and (warning := check_positions(chunk.meta, _ALLOW_KINDS)) != self._warned:
            self._warned = warning
            log.warning("%s", warning or "the policy gives positions again")
        return chunk

    def call(self, ability: str, instruction: str = "", **arguments: Any) -> Result:
        """`Client.call`, with arrays sent losslessly."""
        self.meta(ability)
        _check_length(instruction)
        return self._without_resets(
            partial(self.bus.call, ability, instruction, encoding="raw", timeout_s=self._timeout_s, **arguments)
        )

    def reset(self, session: str) -> None:
        self.meta()
        _publicly(lambda: self.bus.reset(session))

    def _without_resets(self, call: "partial[T]") -> T:
        """Requests with no session have no episode to finish, so they follow a swap at once."""
        version = _version_of(self.bus.description)
        session = call.keywords.get("session") or version
        with self._unreset.calling(session, version):
            return _publicly(partial(call, session=session))

    def _check_not_stopped(self) -> None:
        if stop := self._latch.stop:
            reason = f" ({printable(stop.reason, 200)})" if stop.reason else ""
            raise BusError("stopped", f"stopped by {printable(stop.by)}{reason}; `nori-bus resume` ends it")

    def _probe(self) -> BusError | None:
        """Why the node cannot serve this bridge, if it cannot."""
        try:
            description = self.bus.describe(_PROBE_S)
        except BusError as error:
            return error
        if description.role == "viewer":
            return BusError("forbidden", f"{description.key} is a viewer's key; a bridge needs --role service")
        return None

    def _watch(self) -> None:
        """Log each change of the node's state, once, and move paused sessions on to a new version."""
        last: object = None
        while not self._closed.is_set():
            description = self.bus.description
            problem = None if description else self._probe()
            if problem and problem.code not in (last, "closed"):
                last = problem.code
                log.warning("waiting for the node: %s", printable(problem.message))
            elif description and last != (description.node, description.status, description.version):
                last = description.node, description.status, description.version
                why = f": {printable(description.error)}" if description.error else ""
                log.info("the node at %s says %s%s", self.bus.address, description.status, why)
                if description.meta:
                    self._on_ready(description.meta)
            for session in self._unreset.take_outdated(_version_of(description)) if description else ():
                with suppress(BusError):
                    self.bus.reset(session, _PROBE_S)
            self._closed.wait(_WATCH_EVERY_S)


def data_of(result: Result, shape: type[T]) -> T:
    """An adapter may return any plain data, and a protocol needs its own fields."""
    try:
        return msgspec.convert(result.data, shape)
    except msgspec.ValidationError as error:
        why = printable(str(error), 200)
        raise BusError("bad_output", f"the policy's answer does not suit this protocol: {why}") from None


def _version_of(description: Description | None) -> str:
    return f"{description.policy[:100]}-{description.version}" if description else ""


def _check_length(instruction: str) -> None:
    if len(instruction) > MAX_INSTRUCTION_CHARS:
        raise OverLimitError(f"the instruction is over the limit of {MAX_INSTRUCTION_CHARS} characters")


def _new_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "nori-bridge")


def _publicly(call: Callable[[], T]) -> T:
    try:
        return call()
    except BusError as error:
        if error.code not in _PUBLIC_TEXT:
            raise
        log.warning("a request failed: %s", printable(str(error)))
        raise BusError(error.code, _PUBLIC_TEXT[error.code]) from None  # type: ignore[arg-type]
