"""What the node does with each message that comes in."""

import logging
import math
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field

import msgspec
import psutil

from nori_bus.errors import BusError
from nori_bus.keys.access import ANYONE, Identity, Right
from nori_bus.node.orders import Delivery
from nori_bus.node.policies.dispatcher import REVOKED, Dispatcher, Job
from nori_bus.node.policies.model import Model, OnLoop
from nori_bus.node.policies.observer import Observer
from nori_bus.node.policies.sessions import SessionId
from nori_bus.node.topics.exchange import Exchange
from nori_bus.node.topics.store import Store
from nori_bus.node.transport.sockets import Peer, Transport
from nori_bus.wire import codec, topics
from nori_bus.wire import messages as m

log = logging.getLogger(__name__)

_DROP_LOG_INTERVAL_S = 5.0
_RESET_FORGETS_AFTER_S = 10.0
_PAUSE_S = 5.0  # a longer gap between two tidyings means that the whole process stood still


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    kind: str
    wrapper: str | None = None  # an adapter that runs `kind` elsewhere; `adapter_settings` are then its own
    adapter_settings: dict[str, object] = field(default_factory=dict)
    cameras: dict[str, str] = field(default_factory=dict)  # the policy's camera -> the robot's
    max_age_s: float = 0.5
    max_skew_s: float = 0.25
    hang_after_s: float = 300.0


class Service:
    def __init__(self, settings: NodeSettings, transport: Transport, on_loop: OnLoop) -> None:
        self.has_hung = False
        self._started_s = self._tidied_s = self._awake_since_s = time.monotonic()
        self._node_id = secrets.token_hex(8)
        self._settings = settings
        self._transport = transport
        self._store = Store()
        self._exchange = Exchange(transport)
        self._orders = Delivery(transport)
        self._model = Model(settings.kind, on_loop)
        self._observer = Observer(self._store, settings.cameras, settings.max_age_s, settings.max_skew_s)
        self._dispatcher = Dispatcher(transport, self._exchange, self._model, self._observer, on_loop)
        self._drop_logged_s = -math.inf
        self._model.load(
            settings.wrapper or settings.kind, settings.adapter_settings, settings.cameras, self._observer.adopt
        )

    @property
    def next_due_s(self) -> float:
        return min(self._dispatcher.next_due_s, self._orders.next_due_s, self._exchange.next_due_s)

    def handle(self, peer: Peer, frames: list[codec.Frame], now_s: float) -> None:
        message: msgspec.Struct | None = None
        try:
            identity = self._transport.identity(peer)
            if identity is None:
                raise BusError("unauthorized", REVOKED.message)
            message = codec.decode_at_node(frames)
            answer = self._serve(peer, identity, message, codec.size_bytes(frames), now_s)
        except codec.UndecodableError as error:
            answer = m.Failure.of(error, error.request_id)
        except BusError as error:
            answer = m.Failure.of(error, message.id if isinstance(message, m.Request) else None)
        if answer and peer.envelope:
            self._transport.send(peer, answer)
        elif isinstance(answer, m.Failure) and now_s - self._drop_logged_s >= _DROP_LOG_INTERVAL_S:
            self._drop_logged_s = now_s
            log.warning("dropped a message from a PUB socket: %s", answer.message)

    def expire(self, now_s: float) -> None:
        self._dispatcher.expire(now_s)
        self._exchange.release_calls(now_s)
        self._orders.settle(now_s)

    def tidy(self, now_s: float) -> None:
        self._transport.refresh_keys()
        self._dispatcher.refuse(lambda job: None if self._transport.identity(job.peer) else REVOKED)
        self._exchange.drop_lapsed(now_s)
        self._orders.drop_lapsed(now_s)
        self._store.forget_departed_robots(now_s)
        self._dispatcher.meter.forget_departed_robots(now_s)
        self._observer.prefetcher.forget_idle_topics(now_s)
        self._check_for_hang(now_s)

    def take(self, message: m.Message) -> None:
        """A topic message from another node."""
        topics.check_published(message)
        self._accept(message, codec.size_bytes(codec.encode(message)), time.monotonic())

    def statistics(self, reader: Identity = ANYONE, request_id: m.Id | None = None) -> m.Statistics:
        now_s, jobs = time.monotonic(), self._dispatcher.open_jobs
        meter, book = self._dispatcher.meter, self._orders.book
        open_calls = Counter(job.session.robot for job in jobs)
        robots = sorted(
            robot for robot in {*meter.robots, *open_calls, *book.stopped_robots} if reader.may("read", robot)
        )
        running = sum(job.started_s is not None for job in jobs)
        return m.Statistics(
            id=request_id,
            status=self._model.status,
            uptime_s=now_s - self._started_s,
            memory_bytes=psutil.Process().memory_info().rss,
            queued=len(jobs) - running,
            running=running,
            robots=[
                self._orders.with_own_word(meter.report(robot, open_calls[robot], book.orders(robot), now_s))
                for robot in robots
            ],
            stop_of_all=book.stop_of_all,
        )

    def close(self) -> None:
        why = "its model hangs" if self.has_hung else "it was told to"
        self._dispatcher.refuse(lambda job: BusError("unreachable", f"the node is shutting down: {why}"))
        self._exchange.release_calls(math.inf)
        self._model.close()

    def _check_for_hang(self, now_s: float) -> None:
        if now_s - self._tidied_s > _PAUSE_S:
            self._awake_since_s = now_s
        self._tidied_s = now_s
        limit_s = self._settings.hang_after_s
        if min(self._model.silent_for_s(now_s), now_s - self._awake_since_s) > limit_s:
            log.error("the model hangs: a call has given nothing for %g s (--hang-after-s); exiting", limit_s)
            self.has_hung = True

    def _serve(
        self, peer: Peer, identity: Identity, message: msgspec.Struct, size_bytes: int, now_s: float
    ) -> m.Answer | None:
        """Returns the answer, unless there is none or it comes later."""
        if peer.chose_its_routing_id:
            raise BusError("bad_request", "leave the socket's routing id unset: another peer could take it over")
        if not peer.envelope and not isinstance(message, m.Message):
            raise BusError("bad_request", "this port takes topic messages only")
        match message:
            case m.Message():
                self._publish(peer, identity, message, size_bytes, now_s)
            case m.Call():
                self._call(peer, identity, message, size_bytes, now_s)
            case m.Ack():
                self._exchange.acknowledge(peer, now_s)
            case m.Ping():
                return m.Pong(id=message.id, node=self._node_id, now_s=now_s, status=self._model.status)
            case m.Describe():
                return self._describe(identity, message)
            case m.Stats():
                return self.statistics(identity, message.id)
            case m.Reset():
                self._reset(identity, _session(identity, message), now_s)
                return m.Done(id=message.id)
            case m.Subscribe():
                self._exchange.subscribe(peer, identity, message, now_s)
                return m.Done(id=message.id)
            case m.Command():
                self._orders.issue(peer, identity, message, now_s)
                self._dispatcher.refuse(self._if_stopped)
            case m.Obey():
                orders = self._orders.hear(peer, _robot(identity, message.robot, "resume"), message, now_s)
                if orders.stop:
                    self._dispatcher.refuse(self._if_stopped)
                return orders
        return None

    def _publish(self, peer: Peer, identity: Identity, message: m.Message, size_bytes: int, now_s: float) -> None:
        if message.ack:
            self._transport.send(peer, m.Ack())  # it says "arrived", so a refused message gets one too
        topics.check_published(message)
        identity.require("publish for", robot := topics.robot_of(message.topic))
        if message.data is not None:
            codec.encode(message)  # what cannot be passed on is refused here, where its sender hears of it
        self._accept(message, size_bytes, now_s)
        if message.image or message.state:
            self._orders.book.note_presence(robot, now_s)

    def _accept(self, message: m.Message, size_bytes: int, now_s: float) -> None:
        robot, runner = topics.robot_of(message.topic), self._model.runner
        if message.image and runner and not runner.adapter.keep_encoded:
            has_time = self._model.idle_workers > 0
            message.image = self._observer.prefetcher.on_arrival(message.topic, message.image, now_s, has_time=has_time)
        if message.image or message.state:
            self._store.put(message, size_bytes, now_s)
            self._dispatcher.on_published(robot, now_s)
        self._dispatcher.meter.count_message(robot, message, size_bytes, now_s)
        self._exchange.publish(message, size_bytes)

    def _call(self, peer: Peer, identity: Identity, call: m.Call, size_bytes: int, now_s: float) -> None:
        session = _session(identity, call)
        if call.ability == "act" and identity.role == "robot":
            self._orders.book.note_presence(session.robot, now_s)
        if call.options:
            codec.encode(m.Part(data=call.options))  # as with topic data: it is passed on in the call's record
        self._dispatcher.admit(peer, session, call, size_bytes, now_s, self._if_stopped)

    def _reset(self, identity: Identity, session: SessionId, now_s: float) -> None:
        cancelled = BusError("cancelled", "the session was reset")
        self._dispatcher.refuse(lambda job: cancelled if job.session == session else None)
        self._dispatcher.sessions.reset(session, now_s)
        if identity.may("publish for", session.robot):
            self._store.forget_silent_topics(session.robot, now_s - _RESET_FORGETS_AFTER_S)

    def _if_stopped(self, job: Job) -> BusError | None:
        return self._orders.book.refusal(job.session.robot) if job.call.ability == "act" else None

    def _describe(self, identity: Identity, request: m.Describe) -> m.Description:
        runner, load_error = self._model.runner, self._model.load_error
        return m.Description(
            id=request.id,
            node=self._node_id,
            status=self._model.status,
            kind=runner.meta.kind if runner else self._settings.kind,
            error=load_error.message if load_error else None,
            meta=runner.meta if runner else None,
            early_meta=self._model.early_meta
            if self._model.status == "loading" and not self._settings.wrapper
            else None,
            key=identity.name,
            role=identity.role,
            pub_port=self._transport.pub_address.port,
            max_age_s=self._settings.max_age_s,
            max_skew_s=self._settings.max_skew_s,
        )


def _session(identity: Identity, request: m.Call | m.Reset) -> SessionId:
    return SessionId(identity.name, _robot(identity, request.robot, "act for"), request.session)


def _robot(identity: Identity, named: str | None, right: Right) -> str:
    robot = identity.name if named is None else topics.check_name(named, "robot")
    identity.require(right, robot)
    return robot
