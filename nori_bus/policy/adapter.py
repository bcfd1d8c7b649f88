"""What an adapter's author sees: `Adapter`, `Observation` and `Prediction`. docs/adapters.md is the guide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nori_bus.wire.arrays import Floats
from nori_bus.wire.depth import Millimetres
from nori_bus.wire.images import Image, Pixels
from nori_bus.wire.messages import Continuation, Guidance
from nori_bus.wire.meta import Meta


@dataclass(frozen=True, kw_only=True)
class Observation:
    """One call, already checked against the adapter's meta."""

    # By the policy's camera names, in its order: read-only (height, width, 3) RGB at the camera's own size.
    images: Mapping[str, Pixels] = field(default_factory=dict)
    frames: Mapping[str, Image] = field(default_factory=dict)  # the same images, as they arrived
    # One for each of `meta.depths`: read-only (height, width) uint16 millimetres, where 0 is no reading.
    depths: Mapping[str, Millimetres] = field(default_factory=dict)
    state: Floats = field(default_factory=lambda: np.zeros(0, np.float32))  # finite, in the policy's order
    instruction: str = ""
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)  # the caller's, unchecked: `num_steps` and such
    past: Sequence["Observation"] = ()  # `meta.history - 1` earlier images, depths and states, oldest first
    continuation: Continuation | None = None  # only if `meta.supports_rtc`; never empty
    memory: dict[str, Any] = field(default_factory=dict)  # this session's own, until its next reset
    timeout_s: float = 60.0  # what is left of the caller's deadline


@dataclass(frozen=True)
class Prediction:
    """What `act` returns when it has more to say than the actions."""

    actions: ArrayLike
    model_rows: ArrayLike | None = None  # one per action row; comes back in the next continuation
    guidance: Guidance | None = None  # what became of `Observation.continuation`
    warnings: Sequence[str] = ()
    info: Mapping[str, Any] = field(default_factory=dict)


class Adapter:
    """One model behind a node.

    The constructor's keyword arguments are the adapter's settings: `--model` arrives as `model`, and each
    `--set` is converted to its argument's annotated type.

    Abilities are methods that take an `Observation`. `act` returns a (rows, dof) array or a `Prediction`.
    `point`, `chat` and `distribution` return plain data; a generator yields parts first, then returns.
    Raise `BusError("bad_input", ...)` to blame the caller; any other exception becomes `model_error`.

    With `max_batch` above 1, `act_batch` takes the observations of calls that were waiting together. For each it
    returns what `act` would have, or the exception that `act` would have raised.
    """

    meta: Meta
    concurrency: int = 1  # calls at once, each on a thread of its own
    max_batch: int = 1  # the most observations that `act_batch` takes
    keep_encoded: bool = False  # True leaves `Observation.images` empty: read `frames`
    lost_for_good: str | None = None  # set it to the reason, from any thread, and the node exits to be restarted

    def load(self) -> None:
        """Do slow work here, if `meta` can be known without it: `nori-bus inspect` does not call this.

        By now `meta` holds the operator's settings and the defaults. It may be replaced.
        """

    def warm_up(self, observation: Observation) -> Any:
        """Pay for the first calls before the node says that it is ready. With `supports_rtc`, one is guided.

        Return what `act` gave, and the node goes on to warm a batch. After failures in a row it is called again,
        and if it raises then, the model has failed for good.
        """
        return self.act(observation) if "act" in self.meta.abilities else None  # type: ignore[attr-defined]

    def close(self) -> None:
        """The node is leaving: end what would outlive the process. A call may still be running."""
