"""A conversation as the tensors of one model: its chat template, its tokenizer and its image processor."""

import re
from collections.abc import Sequence
from typing import Any

import jinja2

from nori_adapters.vlm.question import Turn, place_system_text, text_part
from nori_bus import BusError, printable

_MOST_CHARS_PER_TOKEN = 32  # far above any real text's average
_ZERO_WIDTH_SPACE = "\u200b"


class Prompter:
    """`processor` is a plain tokenizer, for a model that takes only text."""

    def __init__(self, processor: Any, context_tokens: int) -> None:
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.takes_images = processor is not self.tokenizer
        self.context_tokens = context_tokens
        self._processor = processor
        added = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        tokens = {*added, *self.tokenizer.all_special_tokens, str(getattr(processor, "image_token", "<image>"))}
        self._control_token_start = re.compile(f"(?={'|'.join(map(re.escape, tokens))}).", re.DOTALL)
        self.has_system_role = self._shows_system_text()

    def as_text(self, text: str) -> str:
        """Break up control tokens, which would end the caller's turn or stand for images that are not there."""
        return self._control_token_start.sub(lambda start: start[0] + _ZERO_WIDTH_SPACE, text)

    def encode(self, turns: Sequence[Turn]) -> Any:
        turns = place_system_text(turns, has_system_role=self.has_system_role)
        chars = sum(len(part.get("text", "")) for turn in turns for part in turn["content"])
        if chars > self.context_tokens * _MOST_CHARS_PER_TOKEN:
            raise self._too_long(f"{chars} characters")
        try:
            inputs = self._apply(turns, tokenize=True, return_dict=True, return_tensors="pt")
        except (jinja2.TemplateError, ValueError) as error:
            raise BusError("bad_input", f"the model cannot take this: {printable(str(error), 300)}") from None
        if (tokens := inputs["input_ids"].shape[1]) >= self.context_tokens:
            raise self._too_long(f"{tokens} tokens")
        return inputs

    def _apply(self, turns: Sequence[Turn], **options: Any) -> Any:
        if not self.takes_images:  # the templates of text models take a string
            turns = [{**turn, "content": "\n".join(part["text"] for part in turn["content"])} for turn in turns]
        return self._processor.apply_chat_template(turns, add_generation_prompt=True, **options)

    def _shows_system_text(self) -> bool:
        """A template with no system role either raises, or leaves the text out."""
        turns = [{"role": role, "content": [text_part(f"said by {role}")]} for role in ("system", "user")]
        try:
            return "said by system" in self._apply(turns, tokenize=False)
        except jinja2.TemplateError:
            return False

    def _too_long(self, size: str) -> BusError:
        return BusError("too_large", f"the prompt has {size}, and the context holds {self.context_tokens} tokens")
