"""A nanoGPT `ckpt.pt` as transformers' GPT-2."""

import math
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from nori_bus import BusError, printable
from nori_bus.sdk import listing

_Size = Annotated[int, msgspec.Meta(ge=1, le=2**24)]
# nanoGPT's Linear layers are (out, in), and GPT-2's Conv1D layers are (in, out).
_TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
_CAUSAL_MASK = ".attn.bias"  # a buffer, saved where torch had no flash attention


class ModelArgs(msgspec.Struct, kw_only=True):
    n_layer: Annotated[int, msgspec.Meta(ge=1, le=1024)]
    n_head: _Size
    n_embd: _Size
    block_size: _Size = 512
    bias: bool = True
    vocab_size: _Size
    dropout: float = 0.0


@dataclass(frozen=True)
class Trained:
    model: Any
    args: ModelArgs
    params: int
    iter_num: int | None
    best_val_loss: float | None


def read_checkpoint(path: Path) -> Trained:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # its text advises loading the file unsafely
        raise _refusal(path, "it holds more than tensors and plain data, or is not a torch file") from None
    except (OSError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise _refusal(path, f"it is damaged or cut short ({error})") from None
    try:
        fields = msgspec.convert(saved, _Saved)
    except msgspec.ValidationError as error:
        raise _refusal(path, f"it is not nanoGPT's: {error}") from None
    weights = {
        name.removeprefix("_orig_mod."): tensor
        for name, tensor in fields.model.items()
        if isinstance(tensor, torch.Tensor) and not name.endswith(_CAUSAL_MASK)
    }
    model = _as_gpt2(path, fields.model_args, weights)
    params = sum(tensor.numel() for name, tensor in weights.items() if name != "lm_head.weight")  # it is tied
    iter_num = _finite(fields.iter_num)
    return Trained(
        model, fields.model_args, params, None if iter_num is None else int(iter_num), _finite(fields.best_val_loss)
    )


class _Saved(msgspec.Struct):
    model: dict[str, Any]
    model_args: ModelArgs
    iter_num: Any = None
    best_val_loss: Any = None


def _as_gpt2(path: Path, args: ModelArgs, weights: dict[str, torch.Tensor]) -> Any:
    if args.n_embd % args.n_head:
        raise _refusal(path, f"n_embd ({args.n_embd}) is not a multiple of n_head ({args.n_head})")
    config = GPT2Config(
        vocab_size=args.vocab_size,
        n_positions=args.block_size,
        n_embd=args.n_embd,
        n_layer=args.n_layer,
        n_head=args.n_head,
        activation_function="gelu",  # exact; GPT-2's own is an approximation
        bos_token_id=None,
        eos_token_id=None,
        tie_word_embeddings=False,
    )
    with torch.device("meta"):
        model = GPT2LMHeadModel(config)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    given = {name: tensor.t() if name.endswith(_TRANSPOSED) else tensor for name, tensor in weights.items()}
    if "transformer.wte.weight" in given:
        given.setdefault("lm_head.weight", given["transformer.wte.weight"])
    zeros = set() if args.bias else {name for name in shapes if name.endswith(".bias")}
    wanted, found = {name: shapes[name] for name in shapes.keys() - zeros}, {n: t.shape for n, t in given.items()}
    if misfits := sorted({name for name, _ in wanted.items() ^ found.items()}):
        raise _refusal(path, f"its weights do not fit model_args: {listing(misfits)}")
    given |= {name: torch.zeros(shapes[name]) for name in zeros}
    model.load_state_dict({name: tensor.float().contiguous() for name, tensor in given.items()}, assign=True)
    return model.eval()


def _finite(value: object) -> float | None:
    """nanoGPT saves its loss as a tensor. JSON has no NaN."""
    number = value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
    return float(number) if isinstance(number, int | float) and math.isfinite(number) else None


def _refusal(path: Path, reason: str) -> BusError:
    return BusError("load_failed", printable(f"cannot use the checkpoint {path}: {reason}"))
