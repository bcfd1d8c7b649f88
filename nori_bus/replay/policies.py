"""The policy under test, in this process or behind a node, and a recorded call put in its terms."""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Protocol, cast

from msgspec.structs import replace

from nori_bus.client.client import Client
from nori_bus.client.waiting import wait_aloud
from nori_bus.errors import BusError, listing
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.outputs import named_error
from nori_bus.policy.runner import Runner
from nori_bus.replay.sources import Case
from nori_bus.wire import matching
from nori_bus.wire.messages import Call, Chunk, Continuation, State
from nori_bus.wire.meta import Meta

_ACT_TIMEOUT_S = 600.0  # not the robot's: a test may run on a far slower machine


class Policy(Protocol):
    meta: Meta

    def act(self, call: Call) -> Chunk: ...

    def reset(self, session: str) -> None: ...


class LocalPolicy:
    def __init__(self, kind: str, settings: Mapping[str, object]) -> None:
        try:
            with ExitStack() as on_failure:
                self._runner = Runner(build_adapter(kind, settings))
                on_failure.callback(self.close)
                self._runner.warm_up()
                on_failure.pop_all()
        except Exception as error:
            raise named_error(error, "load_failed") from None
        self.meta = self._runner.meta
        self._memory: dict[str, dict[str, Any]] = defaultdict(dict)

    def act(self, call: Call) -> Chunk:
        return cast(Chunk, self._runner.run(self._runner.arrange(call, call.cameras), self._memory[call.session]))

    def reset(self, session: str) -> None:
        self._memory.pop(session, None)

    def close(self) -> None:
        self._runner.adapter.close()


class NodePolicy:
    def __init__(self, bus: Client) -> None:
        self.meta = wait_aloud(bus, _ACT_TIMEOUT_S)
        self._bus = bus
        self._prefix = f"replay-{secrets.token_hex(4)}-"  # apart from any live session of the same key

    def act(self, call: Call) -> Chunk:
        return cast(Chunk, self._bus.repeat(replace(call, session=self._prefix + call.session), call.timeout_s))

    def reset(self, session: str) -> None:
        self._bus.reset(self._prefix + session)


def fitted(case: Case, meta: Meta, session: str, cameras: Mapping[str, str]) -> Call:
    """The case's call, for the policy with this meta. Nothing that the model sees is changed."""
    call = case.call
    named = call.images if isinstance(call.images, dict) else {}
    recorded = {matching.short_camera_name(name): name for name in (*named, *(call.depths or ()))}
    # Stated in full, or a node would apply its own camera map to names that have been through one already.
    wanted = map(matching.short_camera_name, meta.cameras + meta.depths)
    own = {short: recorded[short] for short in wanted if short in recorded}
    return replace(
        call,
        timeout_s=_ACT_TIMEOUT_S,
        session=session,
        images=call.images or [],  # never the live topics'
        depths=(call.depths or {}) if meta.depths else None,
        state=_state(call.state, meta),
        past=[replace(step, state=_state(step.state, meta)) for step in call.past],
        cameras=own | {matching.short_camera_name(ours): theirs for ours, theirs in cameras.items()},
        continuation=call.continuation and _continuation(call.continuation, case.meta, meta),
    )


def columns(recorded: Meta, meta: Meta) -> Sequence[int]:
    """For each of the policy's joints, its column in the recorded actions."""
    if not (recorded.joints and meta.joints):
        if recorded.dof != meta.dof:
            raise BusError("bad_input", f"recorded actions have {recorded.dof} values, and the policy's {meta.dof}")
        return range(meta.dof)
    position = {matching.short_joint_name(name): at for at, name in enumerate(recorded.joints)}
    if absent := [name for name in meta.joints if matching.short_joint_name(name) not in position]:
        raise BusError(
            "bad_input",
            f"the policy moves {listing(absent)}, and the recorded actions are of {listing(recorded.joints)}; "
            "if only the names differ, give --set joints=",
        )
    return [position[matching.short_joint_name(name)] for name in meta.joints]


def _state(state: State | None, meta: Meta) -> State | None:
    return state if state is None or meta.state_names else replace(state, names=None)


def _continuation(continuation: Continuation, recorded: Meta, meta: Meta) -> Continuation:
    """Another checkpoint is guided by the same motion, but cannot read the old one's own rows."""
    is_usable = continuation.checkpoint == recorded.checkpoint and continuation.actions.shape[1:] == (recorded.dof,)
    if meta.checkpoint == recorded.checkpoint or not is_usable:
        return continuation
    actions = continuation.actions[: meta.horizon, columns(recorded, meta)]
    return Continuation(actions=actions, delay=continuation.delay, checkpoint=meta.checkpoint)
