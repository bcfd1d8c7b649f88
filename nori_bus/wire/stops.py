"""The stops of one robot, as one end knows them. Nodes and robots keep the same machine, and send each other all of it.

| Event    | Standing                          | Ended                            |
|----------|-----------------------------------|----------------------------------|
| `stop`   | the new stop alone, with a new id | gains those that stood           |
| `resume` | none                              | gains those that stood           |
| `merge`  | both ends', less the ended ones   | gains ours that the other ended  |

So an order ends only the stops that its giver knew of, and a message that is late, repeated or from a restarted end
may bring a stop back, but cannot end a newer one.
"""

import secrets
from collections import deque
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from nori_bus.wire.limits import MAX_ENDED_STOPS, MAX_STANDING_STOPS
from nori_bus.wire.messages import Stop


def new_id() -> str:
    return secrets.token_hex(8)


class Stops:
    """A new stop always stands before an old one ends, so a reader on another thread never sees a gap."""

    def __init__(self, standing: Iterable[Stop] = ()) -> None:
        self._standing = {stop.id: stop for stop in standing}
        self._ended: deque[str] = deque(maxlen=MAX_ENDED_STOPS)

    @property
    def standing(self) -> list[Stop]:
        """In an order on which all ends agree. The first is the one to show."""
        return sorted(self._standing.copy().values(), key=lambda stop: stop.id)

    @property
    def shown(self) -> Stop | None:
        return next(iter(self.standing), None)

    @property
    def ended(self) -> list[str]:
        """Oldest first."""
        return list(self._ended)

    def stop(self, stop: Stop) -> None:
        replaced = self._standing.keys() - {stop.id}
        self._standing[stop.id] = stop
        self._end(replaced)

    def resume(self) -> None:
        self._end(list(self._standing))

    def merge(self, standing: Iterable[Stop | None], ended: Collection[str | None]) -> None:
        for stop in standing:
            if stop and stop.id not in self._ended:
                self._standing.setdefault(stop.id, stop)
        self._end([stop_id for stop_id in list(self._standing) if stop_id in ended])
        if len(self._standing) > MAX_STANDING_STOPS:
            self.stop(replace(self.standing[0], id=new_id()))

    def _end(self, stop_ids: Iterable[str]) -> None:
        for stop_id in stop_ids:
            if self._standing.pop(stop_id, None):
                self._ended.append(stop_id)
