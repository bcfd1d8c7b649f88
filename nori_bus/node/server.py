"""The node's one I/O loop. It owns the sockets, and never runs the model."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from nori_bus.keys.folder import KeyFolder
from nori_bus.node.policies.settings import Lineup, PolicySettings
from nori_bus.node.policies.swaps import Plan
from nori_bus.node.policies.watch import watch
from nori_bus.node.service import Service
from nori_bus.node.transport.sockets import Transport
from nori_bus.node.workers.threads import start_thread
from nori_bus.wire.addresses import Address
from nori_bus.wire.messages import Message, Statistics, Status
from nori_bus.wire.sockets import Doorbell, Socket, readable
from nori_bus.wire.statistics import LONE_NAME

log = logging.getLogger(__name__)

_SWEEP_INTERVAL_S = 0.1  # an endless message can grow by 100 MB in this time
_TIDY_INTERVAL_S = 0.5
_LOOP_PATIENCE_S = 10.0

Value = TypeVar("Value")


class Node:
    """Binds at once, and starts loading. `keys=None` admits everyone, unencrypted.

    `policies` is one policy, which runs in this process, or a function that reads those for worker processes.
    `serve` is the loop; the other methods are for other threads.
    """

    def __init__(
        self,
        policies: PolicySettings | Callable[[], Lineup],
        bind: Address,
        keys: KeyFolder | None,
        pub_port: int | None = None,
        *,
        watches: bool = False,
    ) -> None:
        read_lineup = policies if callable(policies) else partial(Lineup, LONE_NAME, {LONE_NAME: policies})
        plan = Plan.of(read_lineup())
        self._transport = Transport(bind, keys, pub_port, self._post)
        self.address = self._transport.address
        self.pub_address = self._transport.pub_address
        self._doorbell = Doorbell()
        self._posted: deque[Callable[[], None]] = deque()
        self._stopping = False
        self._service = Service(plan, read_lineup, self._transport, self._post, is_lone=not callable(policies))
        self._has_ended = threading.Event()
        if watches:
            start_thread(partial(watch, plan, read_lineup, self._follow, self._has_ended))

    @property
    def has_hung(self) -> bool:
        """Whether `serve` ended because the model did not answer."""
        return self._service.has_hung

    @property
    def has_failed(self) -> bool:
        """Whether `serve` ended because the model has failed for good."""
        return self._service.has_failed

    def stop(self) -> None:
        """Safe from a signal handler too."""
        self._stopping = True
        self._doorbell.ring()

    def statistics(self) -> Statistics:
        return self._on_loop(self._service.statistics).result(_LOOP_PATIENCE_S)

    def take(self, message: Message) -> None:
        """A topic message from another node. It waits for the loop, so that no backlog can build up."""
        self._on_loop(partial(self._service.take, message)).exception()

    def serve(
        self, on_tidy: Callable[[], None] = lambda: None, on_status: Callable[[Status], None] = lambda status: None
    ) -> None:
        """Run until `stop`, or until the model hangs or fails for good."""
        transport, service = self._transport, self._service
        sources: list[Socket | int] = [transport.authenticator, transport.intake, transport.service, self._doorbell.fd]
        sweep_s = tidy_s = 0.0
        status = service.stage
        try:
            while not self._stopping:
                ready = readable(sources, min(sweep_s, service.next_due_s) - time.monotonic())
                self._run_posted()
                if self._doorbell.fd in ready:
                    self._doorbell.silence()
                    self._run_posted()
                if transport.authenticator in ready:
                    _guarded(transport.admission.authenticate)
                for sock in (transport.intake, transport.service):
                    for peer, frames in transport.receive(sock) if sock in ready else ():
                        _guarded(service.handle, peer, frames, time.monotonic())
                        self._run_posted()  # a finished chunk does not wait behind a burst of frames
                if service.stage != status:
                    on_status(status := service.stage)
                now_s = time.monotonic()
                if now_s >= service.next_due_s:
                    _guarded(service.expire, now_s)
                if now_s >= sweep_s:
                    sweep_s = now_s + _SWEEP_INTERVAL_S
                    _guarded(transport.cut_overruns)
                if now_s >= tidy_s:
                    tidy_s = now_s + _TIDY_INTERVAL_S
                    _guarded(service.tidy, now_s)
                    _guarded(transport.admission.refresh)
                    on_tidy()
                    if service.has_hung or service.has_failed:
                        return
        finally:
            self._has_ended.set()
            service.say_last_words()
            transport.close()  # before the adapter, which may take its time
            service.close()
            self._doorbell.close()

    def _follow(self, plan: Plan, names: list[str]) -> None:
        self._post(partial(self._service.follow, plan, names))

    def _on_loop(self, work: Callable[[], Value]) -> Future[Value]:
        done: Future[Value] = Future()

        def run() -> None:
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

        self._post(run)
        return done

    def _post(self, work: Callable[[], None]) -> None:
        self._posted.append(work)
        self._doorbell.ring()

    def _run_posted(self) -> None:
        for _ in range(len(self._posted)):
            _guarded(self._posted.popleft())


def _guarded(work: Callable[..., None], *arguments: Any) -> None:
    try:
        work(*arguments)
    except Exception:  # a bug of ours must not take every robot's node down
        log.exception("internal error; the node serves on")
