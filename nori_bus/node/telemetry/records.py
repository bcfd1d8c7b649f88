"""Each answered call, published on `<robot>/calls` as the model saw it, if anybody reads that topic."""

import math
import secrets
from collections import deque
from typing import Any

from msgspec.structs import replace

from nori_bus.node.policies.open_call import OpenCall
from nori_bus.node.policies.version import Version
from nori_bus.node.topics.exchange import Exchange
from nori_bus.wire import codec
from nori_bus.wire.limits import MAX_ROBOTS
from nori_bus.wire.messages import CallRecord, Chunk, Failure, Message, Result

_REPLY_HEAD_START_S = 0.002  # so that a call's record, frames and all, does not compete with its reply


class CallRecords:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._sender = secrets.token_hex(8)
        self._last_seq: dict[str, int] = {}
        self._held: deque[tuple[Message, str]] = deque()  # each with the live policy that it is about

    @property
    def next_due_s(self) -> float:
        return self._held[0][0].captured_s + _REPLY_HEAD_START_S if self._held else math.inf

    def add(self, version: Version, call: OpenCall, answer: Chunk | Result | Failure, now_s: float) -> None:
        if self._exchange.is_read(topic := f"{call.session.robot}/calls"):
            self._hold(topic, version.name, now_s, call=_record(version, call, answer))

    def add_shadows(self, robot: str, data: dict[str, Any], now_s: float) -> None:
        if self._exchange.is_read(topic := f"{robot}/shadow"):
            self._hold(topic, data["shadow_of"], now_s, data=data)

    def _hold(self, topic: str, policy: str, now_s: float, **content: Any) -> None:
        if topic not in self._last_seq and len(self._last_seq) >= MAX_ROBOTS:
            self._sender, self._last_seq = secrets.token_hex(8), {}  # a new sender may count from 1 again
        seq = self._last_seq[topic] = self._last_seq.get(topic, 0) + 1
        message = Message(topic=topic, sender=self._sender, seq=seq, captured_s=now_s, offset_s=0.0, **content)
        self._held.append((message, policy))

    def release(self, now_s: float) -> None:
        while self._held and self.next_due_s <= now_s:
            message, policy = self._held.popleft()
            self._exchange.publish(message, codec.size_bytes(codec.encode(message)), policy)


def _record(version: Version, call: OpenCall, answer: Chunk | Result | Failure) -> CallRecord:
    request = replace(call.request, robot=call.session.robot, policy="")
    if call.started_s is not None:  # its inputs are inline by now, under the policy's own names
        unmapped = {name: name for name in version.settings.cameras}  # overrules a node's map
        request = replace(request, cameras=unmapped, marks={}, state_topic="state")
    reset_s = version.sessions.get(call.session).reset_s
    return CallRecord(
        key=call.session.key,
        request=request,
        checkpoint=version.checkpoint,
        policy=version.name,
        version=version.number,
        reset_s=reset_s if math.isfinite(reset_s) else None,
        chunk=answer if isinstance(answer, Chunk) else None,
        result=answer if isinstance(answer, Result) else None,
        error=answer if isinstance(answer, Failure) else None,
    )
