"""A robot of the first release asks for the description again only when a pong's status changes.

After a swap it would go on resuming with the old contract. So its next pong says `loading`, and it asks.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass

from nori_bus.node.policies.version import Version
from nori_bus.node.transport.sockets import Peer
from nori_bus.wire.messages import Describe, Status


@dataclass
class _Told:
    version: tuple[str, int]
    obeys: bool = False


class FirstReleaseRobots:
    def __init__(self, open_connections: Callable[[], Container[int]]) -> None:
        self._open_connections = open_connections
        self._told: dict[int, _Told] = {}  # by connection

    def note_description(self, peer: Peer, request: Describe, version: Version) -> None:
        if not request.understands and not request.policy:
            told = self._told.setdefault(peer.connection, _Told(("", 0)))
            told.version = version.name, version.number

    def note_obeying(self, peer: Peer) -> None:
        if told := self._told.get(peer.connection):
            told.obeys = True

    def status_for(self, peer: Peer, default: Version) -> Status:
        told = self._told.get(peer.connection)
        if told and told.obeys and told.version != (default.name, default.number):
            told.version = default.name, default.number
            return "loading"
        return default.public_status

    def forget_closed(self) -> None:
        connections = self._open_connections() if self._told else ()
        self._told = {connection: told for connection, told in self._told.items() if connection in connections}
