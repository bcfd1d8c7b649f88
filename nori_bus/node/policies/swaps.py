"""Reloads and rollbacks. Files are read on another thread; all else here runs on the node's loop."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from nori_bus.errors import BusError, printable, suggestion
from nori_bus.keys.access import Identity
from nori_bus.node.policies.policy import OnChange, Policy
from nori_bus.node.policies.registry import Registry
from nori_bus.node.policies.settings import Lineup
from nori_bus.node.policies.version import Recipe
from nori_bus.node.transport.admission import OnLoop
from nori_bus.node.workers.threads import start_thread
from nori_bus.policy.outputs import named_error
from nori_bus.wire.messages import Change, Failure, Swap, Swapped

log = logging.getLogger(__name__)

OnDone = Callable[[list[Change] | BusError], None]


class Plan(NamedTuple):
    """What the file asks for, with the models' files as they are now."""

    default: str
    recipes: Mapping[str, Recipe]

    @classmethod
    def of(cls, lineup: Lineup) -> "Plan":
        return cls(lineup.default, {name: Recipe.of(settings) for name, settings in lineup.policies.items()})


class Swaps:
    def __init__(self, registry: Registry, read_lineup: Callable[[], Lineup], on_loop: OnLoop) -> None:
        self._registry, self._router = registry, registry.router
        self._read_lineup, self._on_loop = read_lineup, on_loop
        self._latest: Plan | None = None

    def begin(self, identity: Identity, request: Swap, send: Callable[[Swapped | Failure], object]) -> None:
        def on_done(outcome: list[Change] | BusError) -> None:
            if isinstance(outcome, BusError):
                send(Failure.of(outcome, request.id))
            else:
                send(Swapped(id=request.id, changes=outcome))

        if identity.role != "admin":
            raise BusError("forbidden", f"only an admin may {request.action}, and {identity.name} is a {identity.role}")
        log.info("%s asks for a %s of %s", identity.name, request.action, printable(request.policy) or "every policy")
        if any(policy.current.settings.wrapper for policy in self._router.policies.values()):
            raise BusError("unsupported", "a node with --replicas cannot swap its policy: start it again")
        if request.action == "reload":
            start_thread(partial(self._read, request, on_done))
            return
        policy = self._router.policies.get(request.policy)
        if not policy or not policy.is_listed:
            raise _no_such(request.policy, "the node", self._router.policies)
        if policy.previous:
            self._check_default_stays_live(policy.name, policy.previous.recipe)
        policy.roll_back(lambda change: on_done([change]), time.monotonic(), unload_first=request.unload_first)
        self._registry.settle()

    def follow(self, plan: Plan, settled: Collection[str]) -> None:
        """For --watch. What has been tried is not tried again, so neither a failure nor a rollback is undone."""
        policies = self._router.policies
        tried = {name: policy.last_tried for name, policy in policies.items() if policy.is_listed}
        self._apply(
            plan, [name for name in settled if tried.get(name) != plan.recipes[name]], Swap(action="reload"), _log
        )

    def _read(self, request: Swap, on_done: OnDone) -> None:
        try:
            plan = Plan.of(self._read_lineup())
            if request.policy and request.policy not in plan.recipes:
                raise _no_such(request.policy, "the file", plan.recipes)
        except Exception as error:
            self._on_loop(partial(on_done, named_error(error, "bad_setting")))
        else:
            names = [request.policy] if request.policy else list(plan.recipes)
            self._on_loop(partial(self._apply, plan, names, request, on_done))

    def _apply(self, plan: Plan, names: list[str], request: Swap, on_done: OnDone) -> None:
        try:
            for name in names:
                self._check_default_stays_live(name, plan.recipes[name])
        except BusError as error:
            return on_done(error)
        self._latest = plan
        changes: list[Change] = []

        def on_change(change: Change | None) -> None:
            changes.extend([change] if change else [])
            if len(changes) == len(names):
                changes.sort(key=lambda each: names.index(each.policy))
                on_done(changes + self._finish(request.policy))

        for name in names:
            self._reload(name, plan.recipes[name], request, on_change)
        if not names:
            on_change(None)
        self._registry.settle()

    def _reload(self, name: str, recipe: Recipe, request: Swap, on_change: OnChange) -> None:
        now_s, is_new = time.monotonic(), name not in self._router.policies
        policy = self._registry.add(name, recipe) if is_new else self._router.policies[name]
        is_plain = not (request.force or request.unload_first or policy.incoming)
        if request.policy and is_plain and not recipe.files and policy.current.recipe == recipe:
            policy.look_again(on_change, now_s)
        else:
            unload_first, force = request.unload_first and not is_new, request.force and not is_new
            policy.reload(recipe, on_change, now_s, unload_first=unload_first, force=force)

    def _finish(self, only: str) -> list[Change]:
        """The default moves only to a policy that is ready, and the old default is not removed before that."""
        plan = self._latest
        assert plan
        router, changes = self._router, []
        wanted = router.policies.get(plan.default)
        if wanted and wanted.name != router.default and only in ("", wanted.name) and _serves(wanted):
            router.default = wanted.name
            log.info("the default policy is now %s", wanted.name)
            changes.append(wanted.change("default"))
        gone = [each for name, each in router.policies.items() if each.is_listed and name not in plan.recipes]
        removed = [policy for policy in gone if not only and policy.name != router.default]
        for policy in removed:
            policy.retire()
        return changes + [Change(policy=policy.name, outcome="removed") for policy in removed]

    def _check_default_stays_live(self, name: str, recipe: Recipe) -> None:
        if name == self._router.default and recipe.settings.shadow_of:
            raise BusError(
                "bad_setting", f"{name} is the default, so it cannot become a shadow: first reload with another default"
            )


def _serves(policy: Policy) -> bool:
    return policy.current.status == "ready" and not policy.current.settings.shadow_of


def _no_such(name: str, where: str, known: Collection[str]) -> BusError:
    return BusError("bad_request", f"{where} has no policy {printable(name)}; {suggestion(name, known)}")


def _log(outcome: list[Change] | BusError) -> None:
    if isinstance(outcome, BusError):
        log.error("--watch: %s", outcome.message)
