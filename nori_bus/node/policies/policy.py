"""A named policy and its versions.

- A new session gets the `current` version. An `incoming` one loads beside it, and replaces it only once it is warm.
- A session keeps its version until its reset, or until its client has left.
- A version that is not current, and that no session keeps, is unloaded. The `previous` one can be loaded again.
"""

import logging
from collections import Counter
from collections.abc import Callable

from nori_bus.node.policies.comparison import Comparison
from nori_bus.node.policies.sessions import Session, SessionId, Sessions
from nori_bus.node.policies.version import Host, Recipe, Version, is_same_model
from nori_bus.node.telemetry.meter import CallTally
from nori_bus.wire.messages import Change

log = logging.getLogger(__name__)

IsPresent = Callable[[SessionId, Session], bool]
OnChange = Callable[[Change], None]


class Policy:
    def __init__(self, name: str, recipe: Recipe, host: Host, now_s: float, *, in_node: bool = False) -> None:
        """Its first version is current from the start, and its calls are refused while that loads."""
        self.name, self.sessions, self.tally = name, Sessions(), CallTally()
        self.is_listed = True  # once it is not, it only lets its sessions finish
        self.last_tried = recipe
        self.failure: str | None = None  # of the last change, if that failed
        self.current = Version(name, 1, recipe, self.sessions, host)
        self.previous: Version | None = None
        self.incoming: Version | None = self.current
        self.comparison: Comparison | None = None  # if it is a shadow
        self.versions = [self.current]  # all that may hold memory
        self._host, self.last_number, self._past_restarts = host, 0, 0
        self._waiting: list[OnChange] = []
        self._is_only_a_look = False
        self.current.load(now_s, in_node=in_node)

    @property
    def restarts(self) -> int:
        return sum(version.restarts for version in self.versions) + self._past_restarts

    def held(self, number: int) -> Version | None:
        is_held = (each for each in self.versions if each.revives and each.status != "unloaded")
        return next((version for version in is_held if version.number == number), None)

    def sessions_by_version(self, is_present: IsPresent) -> Counter[int]:
        return Counter(
            session.version for each, session in self.sessions if session.version and is_present(each, session)
        )

    def reload(self, recipe: Recipe, on_change: OnChange, now_s: float, *, unload_first: bool, force: bool) -> None:
        self.is_listed, self.last_tried = True, recipe
        if self.incoming and self.incoming.recipe == recipe and not force and not unload_first:
            self._waiting.append(on_change)
        elif self.current.recipe == recipe and self.current.meta and not force:
            self._give_up("a later reload has replaced this one")
            self.failure = None
            if why := self.current.restarting_because:
                on_change(self.change("failed", f"nothing has changed, and it does not serve: {why}"))
            else:
                on_change(self.change("unchanged"))
        else:
            version = Version(self.name, self.last_number + 1, recipe, self.sessions, self._host)
            self._bring_in(version, on_change, now_s, unload_first=unload_first)

    def look_again(self, on_change: OnChange, now_s: float) -> None:
        """For a model that is no local file: only loading it tells whether it has changed."""
        self.reload(self.current.recipe, on_change, now_s, unload_first=False, force=True)
        self._is_only_a_look = True

    def roll_back(self, on_change: OnChange, now_s: float, *, unload_first: bool) -> None:
        if self.previous and (why := self.previous.restarting_because):
            on_change(self.change("failed", f"{self.previous} does not serve: {why}"))
        elif self.previous:
            self._bring_in(self.previous, on_change, now_s, unload_first=unload_first)
        else:
            on_change(self.change("failed", "it has had no earlier version since the node's start"))

    def retire(self) -> None:
        self._give_up("it has been taken out of the file")
        self.is_listed, self.previous = False, None

    def settle(self, now_s: float) -> None:
        """After anything that may have changed a version's status."""
        if (version := self.incoming) and version.status == "error":
            self._give_up(version.error or "")
        elif version and version.status == "ready":
            self._take(version)
        if self.is_listed and not self.incoming and self.current.status == "unloaded":  # its successor did not come
            self._load(self.current, now_s, waits_for_room=True)

    def unload_unused(self, is_present: IsPresent) -> None:
        needed = (self.current, self.incoming) if self.is_listed else ()
        spare = [version for version in self.versions if version not in needed and version.status != "unloaded"]
        kept = self.sessions_by_version(is_present) if spare else Counter()
        unused = [each for each in spare if not each.calls.open and (each.settings.shadow_of or not kept[each.number])]
        for version in unused:
            log.info("%s is no longer in use, and is unloaded", version)
            version.unload()
        for version in [each for each in self.versions if each not in needed and each.status == "unloaded"]:
            if not version.worker or version.worker.has_ended.is_set():
                self.versions.remove(version)
                version.worker = (
                    None  # they refer to each other, and the copy of the files must not wait for a collection
                )
                self._past_restarts, version.restarts = self._past_restarts + version.restarts, 0

    def change(self, outcome: str, error: str | None = None) -> Change:
        number = self.current.number if self.current.meta else 0
        return Change(
            policy=self.name, outcome=outcome, version=number, checkpoint=self.current.checkpoint, error=error
        )

    def _bring_in(self, version: Version, on_change: OnChange, now_s: float, *, unload_first: bool) -> None:
        if version is not self.incoming:
            self._give_up("a later reload or rollback has replaced this one")
        self.incoming, self._is_only_a_look = version, False
        self._waiting.append(on_change)
        if version.status in ("unloaded", "error"):
            for other in self.versions if unload_first else ():
                other.unload()
            version.revives = False
            self._load(version, now_s, waits_for_room=unload_first)
        if not self.current.meta:  # it never loaded, so clients may as well wait for this one
            self.current = version

    def _load(self, version: Version, now_s: float, *, waits_for_room: bool) -> None:
        unloaded = [each.worker for each in self.versions if each.status in ("unloaded", "error") and waits_for_room]
        version.load(now_s, [worker.has_ended for worker in unloaded if worker])
        if version not in self.versions:
            self.versions.append(version)

    def _take(self, version: Version) -> None:
        old, self.incoming, self.failure = self.current, None, None
        if self._is_only_a_look and old.meta and version.meta and is_same_model(old.meta, version.meta):
            version.unload()
            return self._tell(self.change("unchanged"))
        is_restored = version.number <= self.last_number
        self.last_number = max(self.last_number, version.number)
        if old is not version:
            self.current, self.previous = version, old
            log.info("new sessions get %s now: %s", version, version.checkpoint)
        self._tell(self.change("restored" if is_restored else "loaded"))

    def _give_up(self, why: str) -> None:
        version, self.incoming = self.incoming, None
        if not version:
            return
        if version.status == "error":
            self.failure = why
            serving = f"{self.current} stays" if self.current.meta else "mend that, then run `nori-bus policy reload`"
            log.error("%s did not load: %s; %s", version, why, serving)
        if not version.revives and not (version is self.current and version.status == "error"):
            version.unload()
        self._tell(self.change("failed", why))

    def _tell(self, change: Change) -> None:
        waiting, self._waiting = self._waiting, []
        for on_change in waiting:
            on_change(change)
