"""A chat completion request, as the options and images of the `chat` ability."""

import re
from typing import Any, Literal

import pydantic

from nori_bridges.serving.pictures import read_picture
from nori_bus import BusError, Image, printable
from nori_bus.sdk.limits import MAX_IMAGE_PIXELS, MAX_MESSAGE_PIXELS

MAX_BODY_BYTES = 2**26
_MAX_TEXT_BYTES = 2**19
_MAX_PIXELS = MAX_MESSAGE_PIXELS // 2  # of all images together


class _Url(pydantic.BaseModel):
    url: str


class _Part(pydantic.BaseModel):
    type: Literal["text", "image_url", "image"]
    text: str | None = None
    image_url: _Url | str | None = None
    image: str | None = None
    url: str | None = None

    @property
    def address(self) -> str:
        found = self.image_url or self.image or self.url or ""
        return found.url if isinstance(found, _Url) else found


class _Message(pydantic.BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[_Part] = pydantic.Field(max_length=1024, fail_fast=True)

    @pydantic.field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content or ""}] if isinstance(content, str | None) else content


class _StreamOptions(pydantic.BaseModel):
    include_usage: bool | None = None


class _Format(pydantic.BaseModel):
    type: Literal["text"]


class ChatRequest(pydantic.BaseModel):
    model: str
    messages: list[_Message] = pydantic.Field(min_length=1, max_length=4096, fail_fast=True)
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    seed: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    # Ignoring any of these would answer another question than the one asked.
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    response_format: _Format | None = None
    tools: list[Any] | None = pydantic.Field(None, max_length=0)

    @property
    def wants_usage_chunk(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def options(self) -> dict[str, Any]:
        texts = [part.text or "" for message in self.messages for part in message.content]
        if (size_bytes := sum(len(text.encode(errors="replace")) for text in texts)) > _MAX_TEXT_BYTES:
            raise BusError("too_large", f"the text has {size_bytes} bytes, over the limit of {_MAX_TEXT_BYTES}")
        messages = [
            {
                "role": "system" if message.role == "developer" else message.role,
                "content": [
                    {"type": "text", "text": part.text or ""} if part.type == "text" else {"type": "image"}
                    for part in message.content
                ],
            }
            for message in self.messages
        ]
        given = {
            "temperature": self.temperature,
            "top_p": self.top_p,
            "max_tokens": self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens,
            "stop": ([self.stop] if isinstance(self.stop, str) else self.stop) if self.stop else None,
        }
        return {"messages": messages, **{name: value for name, value in given.items() if value is not None}}

    def images(self, most: int) -> list[Image]:
        addresses = {
            f"messages.{at}.content.{place}": part.address
            for at, message in enumerate(self.messages)
            for place, part in enumerate(message.content)
            if part.type != "text"
        }
        if len(addresses) > most:
            wanted = f"up to {most} images" if most else "only text"
            raise BusError("bad_input", f"the model takes {wanted}, and {len(addresses)} images came")
        images: list[Image] = []
        for name, address in addresses.items():
            if address[:5].lower() != "data:":
                raise BusError("bad_input", f"{name} must be a data: URL; no file is read and no URL is fetched")
            images.append(read_picture(address, name, MAX_BODY_BYTES, MAX_IMAGE_PIXELS))
            if sum(image.height * image.width for image in images) > _MAX_PIXELS:
                raise BusError("too_large", f"the images together are over the limit of {_MAX_PIXELS} pixels")
        return images


def why_unknown(asked: str, hosted: str) -> str | None:
    """Callers spell a model's name loosely: `gemma4` stands for `google/gemma-4-E2B-it`."""
    name, full_name = (re.sub("[^a-z0-9]", "", text.lower()) for text in (asked.rstrip("/").rpartition("/")[2], hosted))
    if name and name in full_name:
        return None
    return f"there is no model {printable(repr(asked), 200)} here, only {printable(hosted)}"
