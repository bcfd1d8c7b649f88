"""An answer as it grows, token by token."""

from collections.abc import Sequence


class GeneratedText:
    """The pieces add up to `text`: whatever a later token may change is held back until it is settled."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.text = ""
        self.has_met_stop = False
        self._stops = stops
        self._given_chars = 0

    def advance(self, decoded: str) -> str:
        """Takes all that has been generated, and returns the next piece."""
        ends = [at for stop in self._stops if (at := decoded.find(stop)) >= 0]
        self.has_met_stop = bool(ends)
        self.text = decoded[: min(ends, default=None)].strip()
        if ends:
            return self.rest()
        settled = decoded.rstrip("\ufffd")  # a character whose last bytes are still to come
        begun = [size for stop in self._stops for size in range(len(stop)) if settled.endswith(stop[:size])]
        return self._give(settled[: len(settled) - max(begun, default=0)].strip())

    def rest(self) -> str:
        return self._give(self.text)

    def _give(self, settled: str) -> str:
        piece = settled[self._given_chars :]
        self._given_chars += len(piece)
        return piece
