"""Which of a policy's layers have quicker stand-ins, and swapping them in and out."""

from torch import nn

from nori_adapters.lerobot.speed import int8
from nori_adapters.lerobot.speed.attention import FusedAttention
from nori_adapters.lerobot.speed.convolutions import FoldedConv, WinogradConv, with_norms

StandIns = dict[nn.Module, nn.Module]


class Rewrite:
    """Keeps the layers that it took out, until it is dropped."""

    def __init__(self, policy: nn.Module) -> None:
        self._policy = policy
        self._replaced: list[tuple[nn.Module, str, nn.Module]] = []

    def make_fast(self, winograd: bool) -> None:
        stand_ins: StandIns = {}
        for name, layer in self._policy.named_modules():
            if type(layer) is nn.MultiheadAttention:
                stand_ins[layer] = FusedAttention(layer)
            for conv, norm in with_norms(layer) if name.endswith(".backbone") else ():
                stand_ins[conv] = (WinogradConv if winograd else FoldedConv)(conv, norm)
                if norm is not None:
                    stand_ins[norm] = nn.Identity()
        self._put_in(stand_ins)

    def quantise(self) -> None:
        stand_ins: StandIns = {}
        for layer in self._policy.modules():
            if type(layer) is nn.Linear and min(layer.weight.shape) >= int8.MIN_WIDTH:
                stand_ins[layer] = int8.Int8Linear(layer)
            elif isinstance(layer, FoldedConv) and layer.weight.shape[1] >= int8.MIN_WIDTH:
                stand_ins[layer] = int8.Int8Conv(layer)
        if not stand_ins:
            raise ValueError(f"it has no layer that is {int8.MIN_WIDTH} wide")
        self._put_in(stand_ins)

    def undo(self) -> None:
        while self._replaced:
            setattr(*self._replaced.pop())

    def _put_in(self, stand_ins: StandIns) -> None:
        for parent in list(self._policy.modules()):
            for name, layer in list(parent.named_children()):
                if layer in stand_ins:
                    self._replaced.append((parent, name, layer))
                    setattr(parent, name, stand_ins[layer])
