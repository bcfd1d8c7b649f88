"""Which policy, and which of its versions, answers a request."""

import time
from collections.abc import Callable, Container
from functools import cache, partial

from msgspec.structs import replace

from nori_bus.errors import BusError, listing, printable, suggestion
from nori_bus.keys.access import Identity
from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.policies.policy import IsPresent, Policy
from nori_bus.node.policies.sessions import Session, SessionId
from nori_bus.node.policies.version import Version
from nori_bus.node.topics.senders import Senders
from nori_bus.node.transport.sockets import Peer
from nori_bus.wire.messages import Reset, Status

# How long a session keeps an old version after its last call, unless its client publishes sensors:
IDLE_KEEPS_S = 600.0
DISCONNECTED_KEEPS_S = 10.0


class Router:
    def __init__(self, default: str, senders: Senders, open_connections: Callable[[], Container[int]]) -> None:
        self.default = default
        self.policies: dict[str, Policy] = {}
        self._senders, self._open_connections = senders, open_connections

    @property
    def default_version(self) -> Version:
        return self.policies[self.default].current

    @property
    def status(self) -> Status:
        return self.default_version.public_status

    def callable_by(self, identity: Identity) -> list[str]:
        live = (name for name, each in self.policies.items() if each.is_listed and not each.current.settings.shadow_of)
        return list(filter(identity.may_call, live))

    def find(self, identity: Identity, name: str) -> Policy:
        if not identity.may_call(name or self.default):
            raise BusError(
                "forbidden",
                f"key {identity.name} may call only {listing(identity.policies)}, and not "
                + (printable(name) or "the node's default policy: name one, as with --policy"),
            )
        if not (policy := self.policies.get(name or self.default)):
            raise self.no_such_policy(identity, name)
        return policy

    def describe(self, identity: Identity, name: str) -> Version:
        """A key that may not call the default is told of its own first policy, since every tool asks."""
        own = None if name or identity.may_call(self.default) else next(iter(self.callable_by(identity)), None)
        return self.find(identity, own or name).current

    def no_such_policy(self, identity: Identity, name: str) -> BusError:
        known = suggestion(name, self.callable_by(identity))
        return BusError("bad_request", f"the node has no policy {printable(name)}; {known}")

    def version_for(self, identity: Identity, call: OpenCall, *, pins: bool) -> Version:
        """With `pins`, the session keeps to it from here on."""
        request = call.request
        policy = self._policy_for(identity, call.session, request.policy, request.sender)
        version = self._kept(policy, call.session, request.sender) or self._current(identity, policy)
        if pins and version.meta:
            self.pin(version, call.session, call.peer, request.sender, is_for_default=not request.policy)
        carried = request.continuation  # a number that this node has not reached is another node's
        if carried and carried.version != version.number and 0 < carried.version <= policy.last_number:
            request.continuation = replace(carried, checkpoint=f"version {carried.version}")
        return version

    def reset(self, identity: Identity, session: SessionId, peer: Peer, request: Reset, now_s: float) -> Version | None:
        """Returns the version that the session keeps to, if the request asks for one."""
        if request.policy:
            self.find(identity, request.policy)
        last = self._policy_for(identity, session, request.policy, request.sender) if request.version else None
        for policy in self.policies.values():
            if request.policy in ("", policy.name, policy.current.settings.shadow_of):
                policy.sessions.reset(session, now_s)
        if request.version is None:
            return None
        version = last and last.held(request.version)
        if not (version and version.status == "ready" and version.checkpoint == request.checkpoint):
            version = None
        if not version or version.settings.shadow_of:
            version = self._current(identity, self.find(identity, request.policy))
        if version.refusal:
            raise version.refusal
        self.pin(version, session, peer, request.sender, is_for_default=not request.policy)
        return version

    def pin(self, version: Version, session_id: SessionId, peer: Peer, sender: str, *, is_for_default: bool) -> None:
        session = version.sessions.get(session_id)
        if session.version != version.number:
            session.version, session.memory = version.number, {}
        session.sender, session.connection, session.used_s = sender, peer.connection, time.monotonic()
        session.is_for_default |= is_for_default

    def presence(self) -> IsPresent:
        """For asking about many sessions at one moment."""
        return partial(self._is_present, cache(self._open_connections), DISCONNECTED_KEEPS_S)

    def _is_present(
        self, connections: Callable[[], Container[int]], disconnected_s: float, session_id: SessionId, session: Session
    ) -> bool:
        now_s = time.monotonic()
        idle_s = now_s - session.used_s
        if idle_s < disconnected_s or self._senders.is_publishing(session_id.robot, session.sender, now_s):
            return True
        return idle_s < IDLE_KEEPS_S and session.connection in connections()

    def _policy_for(self, identity: Identity, session_id: SessionId, name: str, sender: str) -> Policy:
        for policy in () if name else self.policies.values():
            session = policy.sessions.find(session_id) if policy.name != self.default else None
            if session and session.is_for_default and identity.may_call(policy.name):
                if self._kept(policy, session_id, sender):
                    return policy
                session.is_for_default = False
        return self.find(identity, name)

    def _kept(self, policy: Policy, session_id: SessionId, sender: str) -> Version | None:
        """A new client does not inherit the version of one that has left."""
        if not (session := policy.sessions.find(session_id)) or not (version := policy.held(session.version)):
            return None
        disconnected_s = DISCONNECTED_KEEPS_S if sender == session.sender else 0.0
        is_kept = self._is_present(self._open_connections, disconnected_s, session_id, session)
        return version if is_kept and not version.settings.shadow_of else None

    def _current(self, identity: Identity, policy: Policy) -> Version:
        if not policy.is_listed:
            raise self.no_such_policy(identity, policy.name)
        if live := policy.current.settings.shadow_of:
            raise BusError("forbidden", f"{policy.name} is a shadow of {live}, and a shadow's actions go to nobody")
        return policy.current
