"""What a caller of `chat` asks, checked, and its conversation in the shape that chat templates take."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import msgspec

from nori_bus import BusError, Observation, printable

MAX_IMAGES = 16
MAX_TOKENS = 32_768

Part = dict[str, Any]  # {"type": "text", "text": ...} or {"type": "image", "image": ...}
Turn = dict[str, Any]  # {"role": ..., "content": [Part]}


class _Text(msgspec.Struct, tag="text"):
    text: str


class _NextImage(msgspec.Struct, tag="image", forbid_unknown_fields=True):
    """Stands for the call's next image. It can name no file and no URL."""


class _Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[_Text | _NextImage]


class Question(msgspec.Struct, forbid_unknown_fields=True):
    """A call's options."""

    messages: Annotated[list[_Message], msgspec.Meta(max_length=4096)] = []
    temperature: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.0
    top_p: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)] = 256
    stop: Annotated[list[Annotated[str, msgspec.Meta(min_length=1, max_length=256)]], msgspec.Meta(max_length=16)] = []

    @classmethod
    def of(cls, observation: Observation) -> "Question":
        try:
            return msgspec.convert(observation.options, cls)
        except msgspec.ValidationError as error:
            raise BusError("bad_input", f"the options of chat are not valid: {printable(str(error), 300)}") from None

    def turns(self, instruction: str, images: Sequence[object], as_text: Callable[[str], str]) -> list[Turn]:
        """`messages`, then a user's turn of the instruction and the images that the messages leave over."""
        unplaced = list(images)

        def part(given: _Text | _NextImage) -> Part:
            if isinstance(given, _Text):
                return text_part(as_text(given.text))
            if not unplaced:
                raise BusError("bad_input", f"the messages have more image parts than the {len(images)} images sent")
            return {"type": "image", "image": unplaced.pop(0)}

        turns: list[Turn] = []
        for message in self.messages:
            given = [_Text(message.content)] if isinstance(message.content, str) else message.content
            turns.append({"role": message.role, "content": [part(one) for one in given or [_Text("")]]})
        last: list[_Text | _NextImage] = [
            *(_NextImage() for _ in unplaced),
            *([_Text(instruction)] if instruction else []),
        ]
        if last:
            turns.append({"role": "user", "content": [part(one) for one in last]})
        if not any(turn["role"] == "user" for turn in turns):
            raise BusError("bad_input", "there is no question: give an instruction, or a message from the user")
        return turns


def place_system_text(turns: Sequence[Turn], *, has_system_role: bool) -> list[Turn]:
    """All system text becomes one first turn, or else the start of the first user's turn."""
    parts = [part for turn in turns if turn["role"] == "system" for part in turn["content"]]
    if any(part["type"] != "text" for part in parts):
        raise BusError("bad_input", "a system message cannot hold an image")
    system = "\n".join(part["text"] for part in parts)
    rest = [turn for turn in turns if turn["role"] != "system"]
    if not system:
        return rest
    if has_system_role:
        return [{"role": "system", "content": [text_part(system)]}, *rest]
    at = [turn["role"] for turn in rest].index("user")
    first, *others = rest[at]["content"]
    start = [text_part(f"{system}\n\n{first['text']}")] if first["type"] == "text" else [text_part(system), first]
    return [*rest[:at], {"role": "user", "content": [*start, *others]}, *rest[at + 1 :]]


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}
