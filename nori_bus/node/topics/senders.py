"""A sensor topic has one sender at a time, so that two robots under one name are an error and never a mixture.

- A topic is its last sender's while that one is alive: connected, and heard from in the last few seconds.
- A second sender is refused altogether, its other topics and its calls too, and what it had sent is dropped.
- Senders of different topics, such as a driver and a camera bridge, make up one robot.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass

from nori_bus.errors import BusError, NameTakenError
from nori_bus.node.topics.store import Store
from nori_bus.wire.messages import Message
from nori_bus.wire.topics import robot_of

ALIVE_FOR_S = 3.0  # a machine that lost its power or its link leaves its connection open
UPSTREAM = 0  # in place of a connection, for what comes through another node


@dataclass
class _Sender:
    connection: int
    heard_s: float
    refused_topic: str | None = None
    refused_s: float = 0.0


class Senders:
    def __init__(self, store: Store, open_connections: Callable[[], Container[int]]) -> None:
        self._store, self._open_connections = store, open_connections
        self._senders: dict[tuple[str, str], _Sender] = {}  # by robot and `Message.sender`

    def hear_message(self, message: Message, connection: int, now_s: float) -> BusError | None:
        """Why this sensor's message may not be stored, if it may not."""
        robot, last = robot_of(message.topic), self._store.sender_of(message.topic)
        sender = self._senders.setdefault((robot, message.sender), _Sender(connection, now_s))
        sender.connection = connection
        if refusal := self.hear_call(robot, message.sender, now_s):
            return refusal
        if last is None or last == message.sender:
            return None
        sender.refused_topic, sender.refused_s = message.topic, now_s
        if refusal := self.hear_call(robot, message.sender, now_s):
            self._store.forget_sender(robot, message.sender)
        elif message.state:  # the name has passed to another robot, or to a new run
            self._store.forget_sender(robot, last)
        return refusal

    def hear_call(self, robot: str, name: str, now_s: float) -> BusError | None:
        """Why the calls of the sender with this name may not be served, if they may not."""
        if not (sender := self._senders.get((robot, name))):
            return None
        sender.heard_s = now_s
        if not (topic := sender.refused_topic):
            return None
        last = self._store.sender_of(topic)
        holder = None if last is None else self._senders.get((robot, last))
        if not holder or holder.connection == sender.connection or not self._is_alive(holder, now_s):
            sender.refused_topic = None
            return None
        # Until the first is heard again it may have died in silence, and then waiting is enough.
        return NameTakenError(
            "forbidden" if holder.heard_s > sender.refused_s else "busy",
            f"another sender is already publishing {topic}, and two robots cannot share the name {robot}: end the "
            "other, or give this one a key of its own (without keys, a name of its own)",
        )

    def is_publishing(self, robot: str, name: str, now_s: float) -> bool:
        return (sender := self._senders.get((robot, name))) is not None and self._is_alive(sender, now_s)

    def forget_silent(self, now_s: float) -> None:
        self._senders = {key: sender for key, sender in self._senders.items() if now_s - sender.heard_s < ALIVE_FOR_S}

    def _is_alive(self, sender: _Sender, now_s: float) -> bool:
        is_connected = sender.connection == UPSTREAM or sender.connection in self._open_connections()
        return is_connected and now_s - sender.heard_s < ALIVE_FOR_S
