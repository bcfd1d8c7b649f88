"""`Recorded`, as the author of a torch adapter uses it: a replay equals a plain call, or there is no replay."""

import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_adapters._speed import graphs, recorded, turns
from nori_adapters._speed.steps import CannotRecord
from nori_adapters._speed.tape import Tape
from nori_adapters.graphs import Recorded
from tests.support.bus import eventually

torch.manual_seed(0)
NET = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.GELU(), torch.nn.Linear(16, 4)).eval()


def rows(seed, count=3):
    return torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))


def warmed(function, *, fixed=(), **example):
    chunk = Recorded(function, "cpu", enabled=True, fixed=fixed)
    chunk(0, **example or {"x": rows(0)})
    chunk.record()
    return chunk


def plainly(function, seed, **arguments):
    torch.manual_seed(seed)
    with torch.no_grad():
        return function(**arguments)


def denoises(x):
    time, noisy = torch.tensor(1.0), torch.randn_like(x)
    while time > 0.1:
        noisy += NET(noisy + x) * time + 0.1 * torch.rand(4)
        time -= 0.25
    return noisy


def writes_through_views(x):
    table = torch.zeros(2, *x.shape)
    before = table.sum(0) + x
    table[0] = x
    first = table.sum(0)
    table[1, torch.tensor([True, False, True])] = 2.0
    return before * first + table.sum(0)


def changes_its_input(x):
    return NET(x.mul_(2).unsqueeze_(0))


def autocasts(x):
    with torch.autocast("cpu", torch.bfloat16):
        return NET(NET(x)).float().softmax(-1)


def returns_its_input(x):
    return x


@pytest.mark.parametrize("function", [denoises, writes_through_views, changes_its_input, autocasts, returns_its_input])
def test_a_replay_equals_a_plain_call_to_the_last_bit(function):
    chunk = warmed(function)
    results = [chunk(seed, x=rows(seed)) for seed in (1, 2, 1)]

    assert chunk.replayed and chunk.runtime == {"graphs": "cpu"}
    for seed, result in zip((1, 2, 1), results, strict=True):
        assert torch.equal(result, plainly(function, seed, x=rows(seed)))


_MOVES = [
    lambda pool, a, b: pool.append(a + b),
    lambda pool, a, b: pool.append(a.t()),
    lambda pool, a, b: pool.append(a.clone()),
    lambda pool, a, b: pool.append(torch.ones(4, 4)),
    lambda pool, a, b: pool.append(torch.tensor([[1.0, 2, 3, 4]] * 4)),
    lambda pool, a, b: pool.append(torch.rand(4, 4)),
    lambda pool, a, b: a.mul_(0.5),
    lambda pool, a, b: a[1].add_(b[2].clone()),
]


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(_MOVES), st.integers(1, 5), st.integers(1, 5)), max_size=14))
def test_no_mix_of_views_repeats_and_changes_in_place_misleads_a_tape(moves):
    def function(inputs):
        pool = [inputs["x"], torch.zeros(4, 4)]
        for move, a, b in moves:
            move(pool, pool[-a % len(pool)], pool[-b % len(pool)])
        return torch.stack(pool[-3:])

    tape = Tape(function, {"x": rows(0, 4)}, {})
    for seed in (1, 2):
        replayed = plainly(tape.run, seed, inputs={"x": rows(seed, 4)})
        assert torch.equal(replayed, plainly(function, seed, inputs={"x": rows(seed, 4)}))


def test_constant_repeated_and_unused_work_is_dropped():
    def wasteful(inputs):
        NET(inputs["x"])
        return inputs["x"].sin() * torch.arange(4).exp() + inputs["x"].sin()

    assert plainly(lambda: Tape(wasteful, {"x": rows(0)}, {}), 0).steps == 3


def test_tapes_share_their_casts_of_the_weights():
    shared = {}
    tapes = [plainly(lambda n=n: Tape(lambda given: autocasts(**given), {"x": rows(0, n)}, shared), 0) for n in (1, 2)]
    assert len(tapes[0].bytes_by_address) == 4
    assert tapes[0].bytes_by_address == tapes[1].bytes_by_address


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.max(),
        lambda x: x.max().item(),
        lambda x: max(x.flatten().tolist()),
        lambda x: x.numpy().max(),
        lambda x: np.asarray(x).max(),
        lambda x: np.from_dlpack(x).max(),
        lambda x: torch.tensor([x.max(), 0]).max(),
        lambda x: 100 * len(x[x > 50]),
        lambda x: 100 * len((x > 50).nonzero()),
        lambda x: 100 * (not torch.equal(x, x.clamp(max=50))),
        lambda x: float(f"{x.max():.0f}"),
    ],
)
def test_a_model_whose_python_depends_on_its_input_is_caught(read, logged):
    """Neither the recorded call nor the proof's would take the other branch."""

    def timid(x):
        return torch.zeros_like(x) if read(x) > 50 else NET(x)

    chunk = warmed(timid)
    assert "its Python depends on x, at test_recorded.py:" in logged.text
    assert not chunk(0, x=rows(1) + 100).any()
    assert not chunk.replayed and chunk.runtime == {} and not chunk.record()


def counts_in_python(x, calls=itertools.count()):  # noqa: B008
    return x + next(calls)


def keeps_a_buffer(x, total=torch.zeros(4)):  # noqa: B008
    return x + total.add_(1)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (counts_in_python, "a replay differs from a plain call by"),
        (lambda x: x + torch.from_numpy(np.random.default_rng().random(4)), "a replay differs from a plain call by"),
        (keeps_a_buffer, "it changes a tensor that outlives the call"),
        (lambda x: x + (torch.rand(()) > 2).item(), "its Python depends on its own noise"),
        (lambda x: x + torch.rand(4, generator=torch.Generator()), "draws from a generator of its own"),
        (lambda x: (x, x), "it returns a tuple, not one tensor"),
    ],
)
def test_what_a_graph_cannot_repeat_is_refused_by_name(function, reason, logged):
    chunk = warmed(function)
    chunk(0, x=rows(1))
    assert reason in logged.text and not chunk.replayed


def test_whole_numbers_may_steer_python_and_are_checked_before_anything_runs():
    table = torch.arange(10.0)

    def looks_up(ids):
        return table[ids] if ids.max() < len(table) else -ids.float()

    chunk = warmed(looks_up, ids=torch.tensor([1, 2]))
    assert chunk(0, ids=torch.tensor([7, 3])).tolist() == [7, 3] and chunk.replayed
    assert chunk(0, ids=torch.tensor([70, 3])).tolist() == [-70, -3] and not chunk.replayed
    assert chunk.record()
    assert chunk(0, ids=torch.tensor([5, 99])).tolist() == [-5, -99] and chunk.replayed


def test_other_arguments_and_fixed_tensors_choose_the_graph():
    chunk = warmed(lambda x, gain, by: x * gain + by, fixed=["by"], x=rows(0), gain=2, by=torch.tensor(1))
    for gain, by, replays in ((2, 1, True), (3, 1, False), (2, 5, False)):
        assert torch.equal(chunk(0, x=rows(1), gain=gain, by=torch.tensor(by)), rows(1) * gain + by)
        assert chunk.replayed == replays
    with pytest.raises(TypeError, match="gain must be a tensor, or hashable"):
        chunk(0, x=rows(1), gain=np.ones(4), by=torch.tensor(1))


def test_it_is_off_on_a_cpu_unless_asked_for():
    chunk = Recorded(denoises, "cpu")
    first = chunk(3, x=rows(0))
    assert chunk.record() and chunk.runtime == {}
    assert torch.equal(chunk(3, x=rows(0)), first) and not chunk.replayed


def test_a_caller_in_inference_mode_hides_no_read(logged):
    with torch.inference_mode():
        warmed(lambda x: x if x.sum() else -x, x=rows(0))
    assert "its Python depends on x" in logged.text


def test_no_step_of_a_call_touches_the_host():
    """As a capture demands. The meta device stands in for a GPU, since its tensors are not the CPU's either."""

    def uploads(inputs):
        x = inputs["x"]
        padded = torch.zeros(5, 4).to(x.device)
        padded[torch.tensor([0, 2, 4])] = x
        padded[1] = torch.arange(4.0)
        padded = torch.where(padded > 0, padded, torch.tensor(-1.0))
        return padded[torch.tensor([True, True, False, False, True])] * torch.tensor(2.0)

    example = {"x": torch.zeros(3, 4, device="meta")}
    tape = Tape(uploads, example, {})
    from_host = [tape._constants[slot] for step in tape._main.steps for slot in step.reads if slot.on_host]
    assert [tensor.ndim for tensor in from_host] == [0]  # a kernel takes this by value
    assert not any(tensor.dtype == torch.bool for tensor in tape._constants.values())
    assert tape.run(example).shape == (3, 4)
    with pytest.raises(CannotRecord, match="draws a tensor on the CPU"):
        Tape(lambda inputs: inputs["x"] + torch.randn(4).to("meta"), example, {})


def test_graphs_are_bounded_in_number(monkeypatch, logged):
    monkeypatch.setattr(recorded, "MAX_GRAPHS", 3)
    chunk, replays = Recorded(lambda x: NET(x), "cpu", enabled=True), []
    for count in [1, 2, 3, 4, 5] * 2:
        chunk(0, x=rows(0, count))
        replays.append(chunk.replayed)
        chunk.record()
    assert replays[5:] == [True, True, True, False, False]
    assert logged.text.count("no more graphs will be recorded") == 1


def test_graphs_are_bounded_in_memory(monkeypatch, logged):
    monkeypatch.setattr(graphs, "MAX_HOST_BYTES", 3_000_000)
    chunk, replays = Recorded(lambda x: x * torch.ones(x.shape), "cpu", enabled=True), []
    for count in [50_000, 50_001] * 2:
        chunk(0, x=torch.ones(count, 4))
        replays.append(chunk.replayed)
        chunk.record()
    assert replays[2:] == [True, False]
    assert "graphs would hold 3 MB, and may have 3" in logged.text


def test_after_a_failed_capture_calls_run_plainly_and_old_graphs_serve(monkeypatch, logged):
    chunk = warmed(denoises)

    def fail(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graphs.Graph, "__init__", fail)
    chunk(0, x=rows(0, 5))
    assert not chunk.record()
    assert (
        "take the plain path: RuntimeError: operation not permitted" in logged.text and "no more graphs" in logged.text
    )
    for count in (3, 5):
        assert torch.equal(chunk(1, x=rows(1, count)), plainly(denoises, 1, x=rows(1, count)))
        assert chunk.replayed == (count == 3)


def test_a_new_shape_is_recorded_in_a_quiet_spell_and_gives_way_to_a_call(monkeypatch):
    monkeypatch.setattr(turns, "QUIET_S", 0.05)
    is_recording, may_finish = threading.Event(), threading.Event()

    def endless_to_record(x):
        while threading.current_thread().name == "recorder" and not may_finish.is_set():
            is_recording.set()
            torch.zeros(1)
            may_finish.wait(0.005)
        return denoises(x)

    chunk, expected = Recorded(endless_to_record, "cpu", enabled=True), plainly(denoises, 4, x=rows(1))
    for _ in range(2):
        chunk(0, x=rows(0))
    assert not is_recording.wait(0.3)  # a stray shape earns no graph
    chunk(0, x=rows(0))
    assert is_recording.wait(20)
    assert torch.equal(chunk(4, x=rows(1)), expected) and not chunk.replayed

    may_finish.set()
    eventually(lambda: chunk.runtime)
    assert torch.equal(chunk(4, x=rows(1)), expected) and chunk.replayed


@pytest.mark.slow
def test_a_process_ends_cleanly_in_the_middle_of_a_recording():
    program = """
import threading, torch
from nori_adapters.graphs import Recorded
began = threading.Event()
def endless(x):
    while threading.current_thread().name == "recorder":
        began.set()
        x = x + 1
    return x
chunk = Recorded(endless, "cpu", enabled=True)
for _ in range(3):
    chunk(0, x=torch.zeros(2))
began.wait()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")
