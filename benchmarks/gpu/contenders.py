"""Start a server, and put it through the work. One runs at a time, as a card may not hold two."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import torch

from benchmarks.gpu import work
from benchmarks.gpu.work import Result, Robot, Scene
from benchmarks.lerobot_peer import LeRobotPeer, lerobot_peer
from benchmarks.support import KeyedNode, keyed_node
from nori_bus import Chunk, Client

_PATIENCE_S = 3600.0  # for a start, which may compile
_CALL_TIMEOUT_S = 300.0


@dataclass(frozen=True)
class Bench:
    device: str
    calls: int
    peer_timeout_s: float

    def node(self, result: Result, arguments: list[str], *, compiles: bool = False) -> None:
        idle_bytes = self._used_on_card()
        if compiles:
            with self._ready_node(result, arguments):
                pass
        with self._ready_node(result, arguments) as (node, client), ExitStack() as stack:
            meta, robot = client.wait_ready(), _robot(client)
            result.runtime = dict(meta.runtime)
            result.unguided = work.alone(robot, self.calls, guided=False)
            if meta.supports_rtc:
                result.guided = work.alone(robot, self.calls, guided=True)
                others = [stack.enter_context(Client(node.address, node.keys, f"arm{n}")) for n in range(work.ROBOTS)]
                result.together, result.together_hz = work.together(list(map(_robot, others)), -(-self.calls // 4))
            result.memory_bytes = self._memory(node.node.process.pid, idle_bytes)

    def server(self, result: Result, checkpoint: Path, module: str | None, *, compiles: bool = False) -> None:
        """With guidance turned on, some of LeRobot's policies take a slower path for every call: so two servers."""
        idle_bytes, start = self._used_on_card(), partial(lerobot_peer, checkpoint, device=self.device, module=module)
        for is_last in (False, True) if compiles else (True,):
            started_s = time.perf_counter()
            with start() as peer:
                result.ready_s.append(time.perf_counter() - started_s)
                if is_last:
                    result.unguided = work.alone(partial(self._ask_peer, peer), self.calls, guided=False)
                    result.memory_bytes = self._memory(peer.pid, idle_bytes)
        with start(guided_rows=work.GUIDED_ROWS) as peer:
            work.alone(partial(self._ask_peer, peer), 1, guided=False)
            result.guided = work.alone(partial(self._ask_peer, peer), self.calls, guided=True)

    def _ask_peer(self, peer: LeRobotPeer, scene: Scene, guided: bool) -> None:
        delay, timeout_s = work.DELAY if guided else 0, self.peer_timeout_s
        try:
            peer(scene.frames, scene.state, "raw", scene.instruction, work.PLAYED, delay, timeout_s)
        except TimeoutError as error:
            raise work.Dropped(f"no answer in {timeout_s:g} s") from error

    @contextmanager
    def _ready_node(self, result: Result, arguments: list[str]) -> Iterator[tuple[KeyedNode, Client]]:
        started_s = time.perf_counter()
        with keyed_node(*arguments, f"--set=device={self.device}") as node, Client(node.address, node.keys) as client:
            client.wait_ready(_PATIENCE_S)
            result.ready_s.append(time.perf_counter() - started_s)
            for line in list(node.node.log):
                if "falling back" in line or "one at a time" in line:
                    print(f"    {line.strip()}", flush=True)
            yield node, client

    def _used_on_card(self) -> int:
        if self.device == "cpu":
            return 0
        free, total = torch.cuda.mem_get_info(self.device)
        return total - free

    def _memory(self, pid: int, idle_bytes: int) -> int:
        """On a card, all that the server has taken: torch keeps what it once needed, so that is about its peak."""
        return int(psutil.Process(pid).memory_info().rss) if self.device == "cpu" else self._used_on_card() - idle_bytes


def _robot(client: Client) -> Robot:
    last: Chunk | None = None

    def ask(scene: Scene, guided: bool) -> None:
        nonlocal last
        last = client.act(
            scene.instruction,
            images=scene.frames,
            state=scene.state,
            encoding="raw",
            continuation=last.continuation(work.PLAYED, work.DELAY) if guided and last else None,
            timeout_s=_CALL_TIMEOUT_S,
        )
        if guided and not (last.guidance and last.guidance.applied):
            raise RuntimeError(f"a call was not guided: {last.guidance}")

    return ask
