"""The next token's distribution. docs/tokens.md is its guide."""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from nori_adapters._common.hashing import hash_files
from nori_adapters._common.options import switch
from nori_adapters.nanogpt.files import find_vocabulary, find_weights
from nori_adapters.nanogpt.vocabulary import read_vocabulary
from nori_bus import Adapter, BusError, Meta, Observation, printable
from nori_bus.sdk import needs_extra

with needs_extra("vlm"):
    import torch

    from nori_adapters._common import runtime
    from nori_adapters.nanogpt.model import read_checkpoint


class NanoGptAdapter(Adapter):
    def __init__(self, model: str, meta_repo: str | None = None, device: str = "auto") -> None:
        self._device = runtime.choose_device(device)
        self._ids = read_vocabulary(find_vocabulary(model, meta_repo))
        self.meta = Meta(kind="nanogpt", source=model, extra={"vocab_size": len(self._ids)})

    def load(self) -> None:
        path = find_weights(self.meta.source)
        trained = read_checkpoint(path)
        if len(self._ids) > trained.args.vocab_size:
            raise BusError(
                "load_failed", f"the vocabulary has {len(self._ids)} tokens, and the model {trained.args.vocab_size}"
            )
        self._model, self._block_size = trained.model.to(self._device), trained.args.block_size
        self.meta = replace(
            self.meta,
            checkpoint=hash_files([path], ascii(self._ids).encode())[:16],
            runtime=runtime.describe_runtime(self._model, library="transformers"),
            extra={
                "iter_num": trained.iter_num,
                "best_val_loss": trained.best_val_loss,
                "params": trained.params,
                "model_args": msgspec.to_builtins(trained.args),
                "vocab_size": len(self._ids),
            },
        )

    def warm_up(self, observation: Observation) -> None:
        self.distribution(Observation(options={"tokens": [next(iter(self._ids))]}))

    def distribution(self, observation: Observation) -> dict[str, Any]:
        context = torch.tensor([self._encode(observation.options.get("tokens"))[-self._block_size :]])
        with runtime.on_device(self._device), torch.inference_mode():
            logits = self._model(context.to(self._device), use_cache=False, logits_to_keep=1).logits
        # Training pads the vocabulary to a round size. Those ids are no tokens.
        probabilities = logits[0, -1, : len(self._ids)].softmax(0).cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise BusError("bad_output", "the model gave probabilities that are not finite: its weights hold NaN")
        names = {"tokens": list(self._ids)} if switch(observation.options, "with_tokens", False) else {}
        return {"probabilities": probabilities, **names}

    def _encode(self, tokens: object) -> list[int]:
        if not tokens or not isinstance(tokens, list | tuple) or not all(isinstance(token, str) for token in tokens):
            raise BusError("bad_input", "the option tokens must be a list of at least one string")
        try:
            return [self._ids[token] for token in tokens]
        except KeyError as error:
            raise BusError("bad_input", f"unknown token {printable(repr(error.args[0]), 80)}") from None
