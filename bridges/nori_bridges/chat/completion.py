"""One answer in OpenAI's two forms: a whole completion, and a stream of chunks."""

import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from nori_bus import BusError


class ChatResult(msgspec.Struct):
    """What `chat` returns."""

    text: str
    finish_reason: str = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0


Event = str | ChatResult  # pieces of text, and then the answer


class Completion:
    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}

    def whole(self, answer: ChatResult) -> dict[str, Any]:
        message = {"role": "assistant", "content": answer.text}
        choice = {"index": 0, "finish_reason": answer.finish_reason, "message": message}
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": _usage(answer)}

    async def stream(self, first: Event, rest: AsyncIterator[Event], *, with_usage: bool) -> AsyncIterator[bytes]:
        yield self._delta({"role": "assistant", "content": ""})
        event = first
        try:
            while isinstance(event, str):
                yield self._delta({"content": event})
                event = await anext(rest)
        except BusError as error:  # the status has gone out, and this is how OpenAI reports it then
            yield _server_event({"error": {"message": str(error), "code": error.code}})
            return
        yield self._delta({}, event.finish_reason)
        if with_usage:
            yield self._chunk(choices=[], usage=_usage(event))
        yield b"data: [DONE]\n\n"

    def _delta(self, delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: object) -> bytes:
        return _server_event({**self._head, "object": "chat.completion.chunk", **fields})


def _usage(answer: ChatResult) -> dict[str, int]:
    counts = {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.completion_tokens}
    return {**counts, "total_tokens": sum(counts.values())}


def _server_event(content: object) -> bytes:
    return b"data: " + msgspec.json.encode(content) + b"\n\n"
