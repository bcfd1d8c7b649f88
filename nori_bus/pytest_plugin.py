"""Fixtures for testing a policy: `nori_replay` and `nori_node`. docs/replay.md shows them.

Every pytest run in the environment loads this module, so it imports nothing else until a fixture is used.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from nori_bus.client.client import Client
    from nori_bus.replay.report import Report

_LOAD_TIMEOUT_S = 600.0


@pytest.fixture
def nori_node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., "Client"]]:
    """`nori_node(kind, model=..., **settings)` starts a node with keys of its own, and returns a ready Client."""
    from nori_bus.client.client import Client
    from nori_bus.keys.folder import KeyFolder
    from nori_bus.launch.node import NodeProcess

    def start(kind: str, **settings: object) -> Client:
        keys = KeyFolder.create(tmp_path_factory.mktemp("nori-bus") / "keys").path
        flags = [f"--set={name}={_as_text(value)}" for name, value in settings.items() if value is not None]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}  # it can import whatever the test can
        node = started.enter_context(NodeProcess(["--kind", kind, "--keys", keys, *flags], env=env))
        bus = started.enter_context(Client(node.address, keys))
        bus.wait_ready(_LOAD_TIMEOUT_S)
        return bus

    with ExitStack() as started:
        yield start


@pytest.fixture
def nori_replay() -> Callable[..., "Report"]:
    """`nori_replay(recording, kind=..., model=..., **gates)` is `nori-bus replay --check`, and fails the test."""
    return _replay


def _replay(
    source: str | os.PathLike[str],
    *,
    kind: str | None = None,
    model: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] = {},
    node: "Client | None" = None,
    cameras: Mapping[str, str] = {},
    episodes: Sequence[int] = (),
    act_hz: float | None = None,
    **gates: Any,
) -> "Report":
    __tracebackhide__ = True
    from nori_bus.replay.check import check
    from nori_bus.replay.gates import Gates
    from nori_bus.replay.policies import LocalPolicy, NodePolicy, Policy
    from nori_bus.replay.sources import Selection, open_source

    limits = Gates(**gates)
    acts = open_source(os.fspath(source), Selection(episodes=episodes, act_hz=act_hz))
    policy: Policy
    with ExitStack() as loaded:
        if kind and not node:
            policy = LocalPolicy(kind, {**settings, **({} if model is None else {"model": os.fspath(model)})})
            loaded.callback(policy.close)
        elif node and not (kind or model or settings):
            policy = NodePolicy(node)
        else:
            raise TypeError("nori_replay takes either kind=, with model= and settings=, or node=")
        report = check(acts, policy, limits, cameras)
    if not report.passed:
        pytest.fail("\n".join([*map(str, report.findings), *report.lines()]), pytrace=False)
    return report


def _as_text(value: object) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}:{item}" for name, item in value.items())
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
