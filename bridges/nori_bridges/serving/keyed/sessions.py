"""The bus sessions that stand for a client's own."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from nori_bridges.serving.gateway import Gateway
from nori_bus import BusError

MAX_SESSIONS = 1024


class SessionNames:
    """Each gets a name that was never used, so it starts afresh even if the node missed a reset.

    Past the limit, the longest idle one is forgotten. The node bounds its own likewise.
    """

    def __init__(self, gateway: Gateway, prefix: str) -> None:
        self._gateway, self._prefix = gateway, prefix
        self._names: OrderedDict[tuple[Hashable, int], str] = OrderedDict()

    def of(self, owner: Hashable) -> Callable[[int], str]:
        """From a row of the owner's batch to its session."""

        def name(row: int) -> str:
            found = self._names.pop((owner, row), None) or f"{self._prefix}-{secrets.token_hex(8)}"
            self._names[owner, row] = found
            if len(self._names) > MAX_SESSIONS:
                self._names.popitem(last=False)
            return found

        return name

    async def drop(self, owner: Hashable = None) -> None:
        """One owner's, or all. The node is told so that it can free what they hold."""
        names = [self._names.pop(key) for key in list(self._names) if owner in (None, key[0])]
        if names:
            with suppress(BusError):
                await self._gateway.in_thread(self._reset, names)

    def _reset(self, names: Iterable[str]) -> None:
        for name in names:
            self._gateway.reset(name)
