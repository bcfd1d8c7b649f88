"""--watch: it notices a changed policy, and waits until its files are whole."""

import logging
import threading
import time
from collections.abc import Callable

from nori_bus.errors import BusError, printable
from nori_bus.node.policies.settings import Lineup
from nori_bus.node.policies.swaps import Plan
from nori_bus.node.policies.version import Recipe

log = logging.getLogger(__name__)

STILL_FOR_S = 2.0
_LOOK_EVERY_S = 0.5


class Watch:
    """Files are whole once they have not changed for a while, and no process has one open for writing."""

    def __init__(self, first: Plan) -> None:
        self._told = dict(first.recipes)
        self._outline = self._told_outline = _outline(first)
        self._outline_s = 0.0
        self._seen: dict[str, tuple[Recipe, float]] = {}  # and since when
        self._waits_because: dict[str, str | None] = {}

    def look(self, plan: Plan, now_s: float) -> list[str] | None:
        """The policies to reload, or None if there is nothing to do yet."""
        if _outline(plan) != self._outline:
            self._outline, self._outline_s = _outline(plan), now_s
        self._seen = {
            name: seen if (seen := self._seen.get(name)) and seen[0] == recipe else (recipe, now_s)
            for name, recipe in plan.recipes.items()
        }
        if now_s - self._outline_s < STILL_FOR_S:  # the policies file may be half written too
            return None
        whole = []
        for name, (recipe, since_s) in self._seen.items():
            if self._told.get(name) != recipe and now_s - since_s >= STILL_FOR_S:
                why = recipe.files.why_unfinished() if recipe.files else None
                if why and why != self._waits_because.get(name):  # it may be so for good
                    log.info("--watch: %s has changed, and is not reloaded while %s", name, printable(why))
                self._waits_because[name] = why
                if why:
                    self._seen[name] = recipe, now_s
                else:
                    whole.append(name)
        if not whole and self._outline == self._told_outline:
            return None
        self._told = {name: recipe for name, recipe in self._told.items() if name in plan.recipes}
        self._told |= {name: plan.recipes[name] for name in whole}
        self._told_outline = self._outline
        return whole


def watch(
    first: Plan, read_lineup: Callable[[], Lineup], on_whole: Callable[[Plan, list[str]], None], ended: threading.Event
) -> None:
    """On a thread of its own."""
    watcher, problem = Watch(first), None
    while not ended.wait(_LOOK_EVERY_S):
        try:
            plan = Plan.of(read_lineup())
        except BusError as error:
            if problem != error.message:
                log.error("--watch: nothing is reloaded until this is mended: %s", problem := error.message)
            continue
        problem = None
        if (names := watcher.look(plan, time.monotonic())) is not None:
            on_whole(plan, names)


def _outline(plan: Plan) -> tuple[str, set[str]]:
    return plan.default, set(plan.recipes)
