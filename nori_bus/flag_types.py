"""The kinds of number that a flag, or a setting in a launch file, can take."""

import math
from typing import Any

import click


class Number(click.FloatRange):
    """A plain FloatRange lets nan through, and a limit of nan is never exceeded."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{number} is not a finite number", param, ctx)
        return number


SECONDS = Number(min=0, max=3600, min_open=True)
POSITIVE = Number(min=0, min_open=True)
NOT_NEGATIVE = Number(min=0)
