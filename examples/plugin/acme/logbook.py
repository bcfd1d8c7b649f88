"""A replay source: `nori-bus replay acme:steps.json --check`. The file is a list of {"state": [], "actions": [[]]}."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from nori_bus import BusError, Call, Meta, State
from nori_bus.sdk import Case, ReplaySource, as_floats, read_json


class Step(msgspec.Struct):
    state: list[float]
    actions: list[list[float]]


class Logbook(ReplaySource):
    is_repeatable = True

    def cases(self, meta: Meta) -> Iterator[Case]:
        try:
            steps = msgspec.convert(read_json(Path(self.location), max_bytes=2**24), list[Step])
        except (OSError, msgspec.ValidationError) as error:
            raise BusError("bad_input", f"cannot read {self.name}: {error}") from None
        for second, step in enumerate(steps):
            if second in self.selection.span:
                call = Call(timeout_s=1, state=State(values=as_floats(step.state, "state")))
                expected = as_floats(step.actions, "actions")
                yield Case(time_s=second, where=f"step {second}", call=call, expected=expected, meta=meta)
