"""Where each message that comes in goes: to the topics, a policy or the orders."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Collection
from functools import partial

import msgspec
from msgspec.structs import replace

from nori_bus.errors import BusError
from nori_bus.keys.access import ANYONE, Identity, Right
from nori_bus.node.orders import Delivery
from nori_bus.node.policies.first_release import FirstReleaseRobots
from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.policies.registry import Registry
from nori_bus.node.policies.routing import Router
from nori_bus.node.policies.sessions import SessionId
from nori_bus.node.policies.settings import Lineup
from nori_bus.node.policies.shadows import Shadows
from nori_bus.node.policies.swaps import Plan, Swaps
from nori_bus.node.policies.version import Version
from nori_bus.node.telemetry.meter import Meter
from nori_bus.node.telemetry.records import CallRecords
from nori_bus.node.telemetry.statistics import statistics
from nori_bus.node.topics.hub import Hub
from nori_bus.node.topics.senders import UPSTREAM
from nori_bus.node.transport.admission import OnLoop
from nori_bus.node.transport.sockets import REVOKED, Peer, Transport
from nori_bus.process.throttle import Throttle
from nori_bus.wire import codec, topics
from nori_bus.wire import messages as m
from nori_bus.wire.sensors import sensor_of

log = logging.getLogger(__name__)

_DROP_LOG_INTERVAL_S = 5.0


class Service:
    def __init__(
        self, plan: Plan, read_lineup: Callable[[], Lineup], transport: Transport, on_loop: OnLoop, *, is_lone: bool
    ) -> None:
        self._node_id = secrets.token_hex(8)
        self._transport = transport
        self._orders = Delivery(transport)
        self._meter = Meter(time.monotonic())
        self._topics = Hub(transport, self._meter)
        self._senders, self._exchange = self._topics.senders, self._topics.exchange
        self._records = CallRecords(self._exchange)
        self._router = Router(plan.default, self._senders, transport.open_connections)
        self._first_release = FirstReleaseRobots(transport.open_connections)
        self._shadows = Shadows(self._router, self._records.add_shadows)
        self._policies = Registry(
            self._router, self._shadows, transport, self._topics.store, on_loop, self._after_answer
        )
        self._swaps = Swaps(self._policies, read_lineup, on_loop)
        for name, recipe in plan.recipes.items():
            self._policies.add(name, recipe, in_node=is_lone)
        self._policies.settle()
        self._drop_log = Throttle(_DROP_LOG_INTERVAL_S)

    @property
    def has_hung(self) -> bool:
        return self._policies.has_hung

    @property
    def has_failed(self) -> bool:
        return self._policies.has_failed

    @property
    def stage(self) -> m.Status:
        return self._policies.stage

    @property
    def next_due_s(self) -> float:
        return min(self._policies.next_due_s, self._orders.next_due_s, self._records.next_due_s)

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
        elif isinstance(answer, m.Failure) and self._drop_log.allows(now_s):
            log.warning("dropped a message from a PUB socket: %s", answer.message)

    def expire(self, now_s: float) -> None:
        self._policies.expire(now_s)
        self._records.release(now_s)
        self._orders.settle(now_s)

    def tidy(self, now_s: float) -> None:
        self._topics.tidy(now_s)
        self._orders.drop_lapsed(now_s)
        self._first_release.forget_closed()
        self._meter.forget_departed_robots(now_s)
        self._policies.tidy(self._meter.robots, now_s)

    def take(self, message: m.Message) -> None:
        """A topic message from another node."""
        size_bytes = codec.size_bytes(codec.encode(message))
        self._topics.accept(ANYONE, message, UPSTREAM, size_bytes, self._policies, time.monotonic())

    def follow(self, plan: Plan, settled: Collection[str]) -> None:
        self._swaps.follow(plan, settled)

    def statistics(self, reader: Identity = ANYONE) -> m.Statistics:
        return statistics(reader, self._policies, self._shadows, self._meter, self._orders, time.monotonic())

    def say_last_words(self) -> None:
        self._policies.refuse_all()
        self._records.release(math.inf)

    def close(self) -> None:
        self._policies.close()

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
                return m.Pong(
                    id=message.id,
                    node=self._node_id,
                    now_s=now_s,
                    status=self._first_release.status_for(peer, self._router.default_version),
                    meta_id=self._policies.meta_id,
                    understands=codec.UNDERSTOOD_AT_NODE,
                )
            case m.Describe():
                return self._describe(peer, identity, message)
            case m.Stats():
                return replace(self.statistics(identity), id=message.id)
            case m.Reset():
                return self._reset(peer, identity, message, now_s)
            case m.Swap():
                self._swaps.begin(identity, message, partial(self._transport.send, peer))
            case m.Subscribe():
                self._exchange.subscribe(peer, identity, message, now_s)
                return m.Done(id=message.id)
            case m.Command():
                self._orders.issue(peer, identity, message, now_s)
                self._policies.refuse(self._if_stopped)
            case m.Obey():
                orders = self._orders.hear(peer, _robot(identity, message.robot, "resume"), message, now_s)
                self._first_release.note_obeying(peer)
                if orders.stop:
                    self._policies.refuse(self._if_stopped)
                return orders
        return None

    def _publish(self, peer: Peer, identity: Identity, message: m.Message, size_bytes: int, now_s: float) -> None:
        if message.ack:
            self._transport.send(peer, m.Ack())  # it says "arrived", so a refused message gets one too
        self._topics.accept(identity, message, peer.connection, size_bytes, self._policies, now_s)
        if sensor_of(message):
            self._orders.note_presence(topics.robot_of(message.topic), now_s)

    def _call(self, peer: Peer, identity: Identity, request: m.Call, size_bytes: int, now_s: float) -> None:
        call = OpenCall(peer, _session(peer, identity, request), request, size_bytes, now_s)
        if request.ability == "act" and identity.role == "robot":
            self._orders.note_presence(call.session.robot, now_s)
        if request.options:
            codec.encode(m.Part(data=request.options))  # as with topic data: it is passed on in the call's record
        refusal = self._senders.hear_call(call.session.robot, request.sender, now_s) or self._if_stopped(call)
        self._policies.admit(self._router.version_for(identity, call, pins=not refusal), call, refusal, now_s)

    def _after_answer(
        self, version: Version, call: OpenCall, answer: m.Chunk | m.Result | m.Failure, now_s: float
    ) -> None:
        self._topics.note_call(call.wanted.cameras.values(), call.arrived_s)
        self._meter.count_call(call.session.robot, answer, call.arrived_s, now_s)
        self._records.add(version, call, answer, now_s)

    def _reset(self, peer: Peer, identity: Identity, request: m.Reset, now_s: float) -> m.Done:
        session = _session(peer, identity, request)
        if refusal := self._senders.hear_call(session.robot, request.sender, now_s):
            raise refusal
        self._policies.cancel(session, request.policy)
        if identity.may("publish for", session.robot):
            self._topics.note_reset(session.robot, self._policies.max_age_s, now_s)
        if version := self._router.reset(identity, session, peer, request, now_s):
            return m.Done(id=request.id, node=self._node_id, version=version.number, meta=version.meta)
        return m.Done(id=request.id)

    def _if_stopped(self, call: OpenCall) -> BusError | None:
        return self._orders.refusal(call.session.robot) if call.request.ability == "act" else None

    def _describe(self, peer: Peer, identity: Identity, request: m.Describe) -> m.Description:
        version = self._router.describe(identity, request.policy)
        self._first_release.note_description(peer, request, version)
        return m.Description(
            id=request.id,
            node=self._node_id,
            status=version.public_status,
            kind=version.kind,
            error=version.error,
            meta=version.meta if version.status == "ready" else None,
            early_meta=version.early_meta,
            key=identity.name,
            role=identity.role,
            pub_port=self._transport.pub_address.port,
            max_age_s=version.settings.max_age_s,
            max_skew_s=version.settings.max_skew_s,
            policy=version.name,
            version=version.number,
            policies=self._router.callable_by(identity),
        )


def _session(peer: Peer, identity: Identity, request: m.Call | m.Reset) -> SessionId:
    return SessionId(identity.name, _robot(identity, request.robot, "act for"), request.session, peer.public_key)


def _robot(identity: Identity, named: str | None, right: Right) -> str:
    robot = identity.name if named is None else topics.check_name(named, "robot")
    identity.require(right, robot)
    return robot
