"""Replicas on a real Ray, on loopback. Most tests share one node, since Ray takes seconds to start."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pytest

from nori_adapters.ray.cluster import local_ray
from nori_adapters.ray.settings import FleetSettings
from nori_bus import Image
from nori_bus.policy.loading import build_adapter
from nori_bus.policy.runner import Runner
from nori_bus.wire.messages import Call, Inputs, State
from tests.support.bus import Rig, eventually, refused, solid
from tests.support.commands import nori_bus
from tests.support.namespaces import can_make_namespaces
from tests.support.replicated import KIND

pytestmark = pytest.mark.timeout(600)

ROOT = Path(__file__).parents[3]
PATIENCE_S = 240


class Replicas:
    def __init__(self, rig, *flags, checkpoint="one"):
        self.folder = rig.folder / f"model-{time.monotonic_ns()}"
        self.folder.mkdir()
        (self.folder / "checkpoint").write_text(checkpoint)
        self.node = rig.process("--kind", KIND, "--model", self.folder, "--replicas=2", *flags, cwd=ROOT)
        self.bus = rig.client(self.node, ready=False)
        self.kind_while_loading = self.bus.describe(PATIENCE_S).kind

    def ready(self):
        self.meta = self.bus.wait_ready(PATIENCE_S)
        return self

    def act(self, state=(1, 2), session="", timeout_s=PATIENCE_S, **options):
        return self.bus.act(images=[solid()], state=state, session=session, timeout_s=timeout_s, options=options)

    def chat(self, text, parts, timeout_s=PATIENCE_S, **options):
        return self.bus.call("chat", text, on_part=parts.append, timeout_s=timeout_s, options=options).data

    def pids(self, note):
        return {int(path.name.rpartition("-")[2]) for path in self.folder.glob(f"{note}-*")}

    @contextmanager
    def both_busy(self):
        """Yields the two replicas' pids, once each is in mid-call."""
        note = f"busy{time.monotonic_ns()}"
        with ThreadPoolExecutor(2) as pool:
            calls = []
            try:
                for _ in range(2):  # in turn, or they might go as one batch
                    calls.append(pool.submit(self.act, note=note, until=f"end-{note}"))
                    eventually(lambda: len(self.pids(note)) == len(calls), PATIENCE_S)
                yield self.pids(note)
            finally:
                (self.folder / f"end-{note}").touch()
            for call in calls:
                call.result()

    def processes(self):
        return psutil.Process(self.node.process.pid).children(recursive=True)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """It ends by kill -9, and its Ray must go too."""
    with Rig(tmp_path_factory.mktemp("ray")) as rig:
        replicas = Replicas(rig, "--set=joints=a,b", "--set=max_batch=3").ready()
        yield replicas
        processes = replicas.processes()
        command = next(" ".join(process.cmdline()) for process in processes if process.name() == "gcs_server")
        folder = Path(re.search(r"/tmp/nori-ray-\w+", command)[0])
        replicas.node.process.kill()
        eventually(lambda: not any(map(is_running, processes)), 60)
        assert not folder.exists()


@pytest.mark.slow
def test_the_node_describes_the_model_and_not_the_wrapper(shared):
    assert shared.meta == build_adapter(KIND, {"model": shared.folder, "joints": "a,b"}).meta
    assert shared.kind_while_loading == KIND


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_a_replica_answers_as_the_adapter_does_in_process(shared, encoding):
    before, now = (
        Image.of(frame, encoding) for frame in np.random.default_rng(0).integers(0, 256, (2, 480, 640, 3), np.uint8)
    )
    state = State(values=np.array([3, 4], np.float32))
    runner = Runner(build_adapter(KIND, {"model": shared.folder}))
    call = Call(
        timeout_s=9, instruction="go", seed=7, images=[now], state=state, past=[Inputs(images=[before], state=state)]
    )
    expected = runner.run(runner.arrange(call), {})

    chunk = shared.bus.act("go", images=[now], state=[3, 4], past=[([before], [3, 4])], seed=7, timeout_s=99)

    assert np.array_equal(chunk.actions, expected.actions)
    assert np.array_equal(chunk.model_rows, expected.model_rows)
    assert chunk.info["pixels"] == expected.info["pixels"]
    assert chunk.info["frame"] == zlib.crc32(now.data)
    assert chunk.info["instruction"] == "go"
    assert chunk.info["pid"] not in (os.getpid(), shared.node.process.pid)
    assert 0 < chunk.info["timeout_s"] < 99


@pytest.mark.slow
def test_continuations_and_warnings_get_through(shared):
    continuation = shared.act().continuation(played=1, delay=1)
    chunk = shared.bus.act(images=[solid()], state=[-9000, 0], continuation=continuation, timeout_s=PATIENCE_S)
    assert (chunk.guidance.applied, chunk.guidance.execution_horizon, chunk.padded_history) == (True, 3, True)
    assert chunk.warnings[0] == "from the model"
    assert len(chunk.warnings) == 2, "the state's range is flagged once"


@pytest.mark.slow
def test_other_abilities_answer_and_stream(shared):
    parts = []
    assert shared.chat("pick the cup", parts)["words"] == 3
    assert parts == ["pick", "the", "cup"]
    assert shared.bus.call("point", images=[solid(), solid(height=8)]).data == {"sizes": [[24, 32], [8, 32]]}
    with refused("unsupported", "distribution"):
        shared.bus.call("distribution")


@pytest.mark.slow
def test_errors_keep_their_names(shared):
    with refused("bad_input", "no such cup"):
        shared.act(fail="caller")
    with refused("model_error", "ValueError: a bug"):
        shared.act(fail="model")
    with refused("bad_input", "camera top"):
        shared.bus.act(images=[Image("jpeg", 8, 8, b"\xff\xd8\xff torn")], state=[1, 2])


@pytest.mark.slow
def test_memory_is_the_sessions_whichever_replica_answers(shared):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda word: shared.act(session="one", remember=word, wait_s=0.05), "abcdef"))
    shared.act(session="two", remember="z")
    assert sorted(shared.act(session="one").info["words"]) == list("abcdef")
    assert shared.bus.call("chat", session="two").data["remembered"] == ["z"]
    shared.bus.reset("one")
    assert shared.act(session="one").info["words"] == []


@pytest.mark.slow
def test_calls_that_wait_together_go_as_a_batch_each_with_its_own_outcome(shared):
    with ThreadPoolExecutor(3) as pool:
        with shared.both_busy():
            calls = [pool.submit(shared.act, (at, 0), f"batch{at}", fail="caller" * (at == 1)) for at in range(3)]
            time.sleep(1.0)
        assert [int(calls[at].result().actions[0, 0]) for at in (0, 2)] == [0, 2]
        with refused("bad_input", "no such cup"):
            calls[1].result()
    assert list(shared.folder.glob("batch-*"))


@pytest.mark.slow
def test_a_call_that_expires_behind_busy_replicas_is_never_computed(shared):
    with shared.both_busy():
        pass
    with refused("timeout"):  # this frees the node's thread, and leaves a replica busy
        shared.act(timeout_s=2, note="overdue", until="end-overdue")
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(shared.act, note="overdue", until="end-overdue")
        try:
            eventually(lambda: len(shared.pids("overdue")) == 2, 60)
            with refused("timeout"):
                shared.act(timeout_s=0.3, note="expired")
            time.sleep(0.5)
        finally:
            (shared.folder / "end-overdue").touch()
        other.result()
    with shared.both_busy():
        assert not shared.pids("expired")


@pytest.mark.slow
def test_a_stream_ends_in_the_replica_at_its_deadline(shared):
    with refused("timeout"):
        shared.chat("word " * 3000, [], timeout_s=2, wait_s=0.1, note="endless")
    eventually((shared.folder / "chat-ended-endless").exists, 60)


@pytest.mark.slow
def test_killing_a_replica_under_load_loses_no_call_and_mixes_up_none(shared):
    is_over = threading.Event()

    def robot(number):
        count = 0
        while not is_over.is_set() or count < 3:
            count += 1
            chunk = shared.act((number, count), f"robot{number}", remember=count, wait_s=0.05)
            assert np.allclose(chunk.actions - chunk.model_rows, (number, count), atol=1e-3)
            assert chunk.info["words"] == list(range(1, count + 1))

    with ThreadPoolExecutor(6) as pool:
        try:
            with shared.both_busy() as pids:  # so that one surely dies in mid-call
                robots = [pool.submit(robot, number) for number in range(6)]
                loaded = shared.pids("loaded")
                os.kill(min(pids), signal.SIGKILL)
            eventually(lambda: shared.pids("loaded") > loaded, PATIENCE_S)
        finally:
            is_over.set()
        for done in robots:
            done.result()
    with shared.both_busy() as now:
        assert now & pids == {max(pids)}


@pytest.mark.slow
def test_a_local_ray_listens_on_loopback_alone_and_has_no_dashboard(shared):
    hosts, commands = set(), []
    for process in shared.processes():
        with suppress(psutil.NoSuchProcess):
            hosts |= {link.laddr.ip.removeprefix("::ffff:") for link in process.net_connections("inet")}
            commands += process.cmdline()
    assert hosts and all(ip_address(host).is_loopback for host in hosts), hosts
    assert not any(word.endswith("dashboard.py") for word in commands)


@pytest.mark.slow
def test_a_stream_goes_on_after_a_death_only_if_the_next_replica_says_the_same(shared):
    parts = []
    assert shared.chat("a b c d", parts, die_once="first")["words"] == 4
    assert parts == list("abcd") and (shared.folder / "first").exists()
    parts = []
    with refused("unreachable", "in mid-answer"):
        shared.chat("a b c d", parts, die_once="second", varies=True)
    assert len(parts) == 2
    with shared.both_busy():
        pass


@pytest.fixture(scope="module")
def cluster():
    with local_ray() as address:
        yield f"--ray={address}", "--set=ray.cpus=0.1"


@pytest.mark.slow
@pytest.mark.parametrize("exit_signal", [signal.SIGTERM, signal.SIGKILL])
def test_a_node_takes_its_replicas_off_an_existing_cluster(rig, cluster, exit_signal):
    replicas = Replicas(rig, *cluster).ready()
    with replicas.both_busy() as pids:
        assert not replicas.processes()
    replicas.node.process.send_signal(exit_signal)
    eventually(lambda: replicas.pids("closed") == pids, 60)
    eventually(lambda: not any(map(psutil.pid_exists, pids)), 60)


@pytest.mark.slow
def test_a_replica_that_hangs_or_fails_for_good_is_replaced_and_the_node_stays(rig, cluster):
    replicas = Replicas(rig, *cluster, "--replicas=1", "--hang-after-s=3").ready()
    first = replicas.act().info["pid"]
    with refused("timeout"):
        replicas.act(until="never", timeout_s=1)
    second = replicas.act().info["pid"]
    for fail in ("for good", None):
        with refused("model_error", "CUDA error"):
            replicas.act(fail=fail)
    assert len({first, second, replicas.act().info["pid"]}) == 3
    replicas.node.process.terminate()
    assert replicas.node.process.wait(60) == 0


@pytest.mark.slow
def test_a_node_whose_raylet_has_died_exits_to_be_restarted(rig):
    replicas = Replicas(rig, "--replicas=1").ready()
    processes = replicas.processes()
    next(process for process in processes if process.name() == "raylet").kill()
    assert replicas.node.process.wait(120) == 70
    eventually(lambda: not any(map(is_running, processes)), 60)


@pytest.mark.slow
def test_replicas_that_differ_or_cannot_load_are_refused_by_name(rig, cluster):
    with refused("load_failed", "a replica differs", "checkpoint is"):
        Replicas(rig, *cluster, checkpoint="{pid}").ready()
    with refused("load_failed", "there is no setting colour"):
        Replicas(rig, *cluster, "--set=colour=red").ready()
    with refused("load_failed", "KeyError", "torn"):
        Replicas(rig, *cluster, checkpoint="{torn}").ready()


@pytest.mark.slow
def test_a_replica_that_restarts_with_other_weights_gets_no_call(rig, cluster):
    replicas = Replicas(rig, *cluster).ready()
    victim, survivor = replicas.pids("loaded")
    (replicas.folder / "checkpoint").write_text("two")
    os.kill(victim, signal.SIGKILL)
    with ThreadPoolExecutor(2) as pool:
        while len(replicas.pids("loaded")) < 4:
            assert {chunk.info["pid"] for chunk in pool.map(lambda _: replicas.act(wait_s=0.1), "ab")} == {survivor}
    (replicas.folder / "checkpoint").write_text("one")
    with replicas.both_busy():
        pass


@pytest.mark.slow
def test_ray_adds_replicas_under_load(rig, cluster):
    replicas = Replicas(rig, *cluster, "--set=ray.max_replicas=3").ready()
    assert len(replicas.pids("loaded")) == 2
    with ThreadPoolExecutor(3) as pool:
        for _ in range(3):
            pool.submit(replicas.act, note="load", until="enough")
        try:
            eventually(lambda: len(replicas.pids("load")) == 3, PATIENCE_S)
        finally:
            (replicas.folder / "enough").touch()


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("strace") and can_make_namespaces()), reason="needs strace and namespaces")
def test_the_documented_command_dials_nothing_but_loopback(tmp_path):
    page = (ROOT / "docs/fleet.md").read_text()
    flags = re.search(r"^nori-bus node (--kind fake .*)$", page, re.MULTILINE)[1].split()
    script = f"""
import subprocess, time
from nori_bus import Client
from nori_bus.launch.node import NodeProcess
subprocess.run("ip link set lo up".split(), check=True)
with NodeProcess([*{flags}, "--insecure"]) as node, Client(node.address, insecure=True) as bus:
    assert bus.wait_ready({PATIENCE_S}).kind == "fake"
"""
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-o", tmp_path / "trace"]
    subprocess.run(["unshare", "--net", *trace, sys.executable, "-c", script], check=True)
    calls = (tmp_path / "trace").read_text()
    hosts = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', calls))
    assert "127.0.0.1" in hosts and hosts <= {"127.0.0.1", "::1"}
    assert "htons(53)" not in calls


@pytest.mark.parametrize(
    ("settings", "replicas", "totals", "has_own_ray", "expected"),
    [
        ({}, 2, {"CPU": 17, "GPU": 8}, True, (8, 1)),
        ({}, 3, {"CPU": 2, "GPU": 1}, True, (0.5, 0.3333)),
        ({"ray.max_replicas": "4"}, 1, {"CPU": 8}, True, (2, 0)),
        ({"ray.gpus": "2"}, 2, {"CPU": 8, "GPU": 4}, True, (4, 2)),
        ({}, 64, {"CPU": 32, "GPU": 8}, False, (1, 1)),
        ({"ray.gpus": "0.5"}, 2, {"CPU": 4}, False, (1, 0.5)),
    ],
)
def test_resources_are_shared_out(settings, replicas, totals, has_own_ray, expected):
    resources = FleetSettings.of("fake", settings, replicas).resources(totals, has_own_ray=has_own_ray)
    assert (resources["num_cpus"], resources["num_gpus"]) == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"ray.gpu": "1"}, "did you mean ray.gpus"),
        ({"ray.gpus": "1.5"}, "whole number"),
        ({"ray.cpus": "nan"}, "whole number"),
        ({"ray.max_replicas": "1"}, "in that order"),
        ({"ray.gpus": "1"}, "do not fit"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with refused("bad_setting", words):
        FleetSettings.of("fake", settings, 2).resources({"CPU": 2}, has_own_ray=True)


def test_bad_flags_are_refused(rig):
    assert "--ray needs --replicas" in nori_bus("node", "--kind=fake", "--insecure", "--ray=auto").stderr
    with refused("load_failed", "HOST:PORT"):
        Replicas(rig, "--ray=ray://127.0.0.1:1").ready()
