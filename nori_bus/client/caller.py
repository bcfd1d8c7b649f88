"""Requests. Each call has a connection to itself and runs on its caller's thread.

So a reply cannot reach the wrong call, a large request delays no other, and a call that times out takes its
connection, and any late reply, with it.
"""

from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

from nori_bus.client.connection import Connection
from nori_bus.client.deadline import Deadline
from nori_bus.client.link import Link
from nori_bus.client.pool import Pool
from nori_bus.client.refusals import explained
from nori_bus.errors import BusError
from nori_bus.wire import codec
from nori_bus.wire.messages import Answer, Failure, Part, Request

AnswerT = TypeVar("AnswerT", bound=Answer)


class Caller:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._pool = Pool(link)
        self._ids = count(1)

    def ask(
        self,
        make_request: Callable[[], Request],
        expected: type[AnswerT],
        deadline: Deadline,
        on_part: Callable[[Any], None] | None = None,
    ) -> AnswerT:
        """`make_request` is called once there is a connection, so that the times in the request are true."""
        connection = self._pool.take(deadline)
        outages, is_clean = self._link.outages, True
        try:
            request = make_request()
            request.id = next(self._ids)
            frames = codec.encode(request)
            codec.check_size(frames)
            is_clean = False
            connection.send(frames)
            while isinstance(answer := self._await(connection, outages, deadline), Part):
                if on_part:
                    on_part(answer.data)
            is_clean = answer.id == request.id
        finally:
            self._pool.give_back(connection, is_reusable=is_clean and outages == self._link.outages)
        if isinstance(answer, Failure):
            raise explained(answer)
        if not is_clean or not isinstance(answer, expected):
            raise BusError("bad_output", f"the node's answer, a {type(answer).__name__}, is not for this request")
        return answer

    def close(self) -> bool:
        """Whether all its sockets are closed. Calls in progress end with `closed`."""
        return self._pool.close()

    def _await(self, connection: Connection, outages: int, deadline: Deadline) -> Answer:
        address = self._link.destination.address
        while True:
            answer = connection.receive_soon(deadline.left_s)
            if deadline.left_s < 0:  # even with an answer in hand: after a pause, it may be seconds old
                raise BusError("timeout", f"no answer from the node at {address} in {deadline.timeout_s:g} s")
            if isinstance(answer, Answer):
                return answer
            self._pool.check_open()
            connection.check()
            if outages != self._link.outages:
                raise BusError("unreachable", f"the link to the node at {address} was lost")
