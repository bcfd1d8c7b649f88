"""VLAs from request to reply, with two 640x480 cameras: our node beside the real lerobot-policy-server."""

import gc
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from benchmarks.gpu import report
from benchmarks.gpu.work import Result

_MODELS = ("pi05", "pi0", "smolvla", "groot", "molmoact2")
_CONTENDERS = {
    "default": report.DEFAULT,
    "fast": report.FAST,
    "plain": report.PLAIN,
    "compile_model": report.COMPILED,
    "own_graph": report.OWN_GRAPH,
}
_ADAPTERS = "benchmarks.gpu.adapters"


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(_MODELS))
@click.option("--tiny", is_flag=True, help="Rehearse with tiny models, on a CPU. The figures mean nothing.")
@click.option("--calls", type=click.IntRange(1), default=200, show_default=True, help="Guided, and as many not.")
@click.option("--skip", multiple=True, type=click.Choice(list(_CONTENDERS)), help="Leave a contender out.")
def main(models: tuple[str, ...], tiny: bool, calls: int, skip: tuple[str, ...]) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    import torch

    if not tiny and not torch.cuda.is_available():
        raise click.UsageError("torch sees no CUDA GPU; --tiny rehearses on a CPU")
    print("A rehearsal: tiny models on a CPU." if tiny else torch.cuda.get_device_name(), f"torch {torch.__version__}")
    print("The aims are for an H100 or H200.", flush=True)
    failed = []
    for model in models or _MODELS:
        print(f"\n== {model}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            results = _race(model, Path(folder), tiny, calls, {_CONTENDERS[name] for name in skip})
        print(*report.table(results), *report.aims(model, results), sep="\n", flush=True)
        failed += [f"{name} on {model}" for name, result in results.items() if result.failure]
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)


def _race(model: str, root: Path, tiny: bool, calls: int, skipped: set[str]) -> dict[str, Result]:
    results = {}
    for number, (name, run) in enumerate(_contenders(model, root, tiny, calls).items()):
        if name not in skipped:
            print(f"  {name} ...", flush=True)
            for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):  # each starts with empty ones
                os.environ[variable] = str(root / "caches" / str(number) / variable)
            results[name] = result = Result()
            try:
                run(result)
            except Exception as error:  # the others' figures are still wanted
                result.failure = f"{type(error).__name__}: {error}"
    return results


def _contenders(model: str, root: Path, tiny: bool, calls: int) -> dict[str, Callable[[Result], None]]:
    import torch

    from benchmarks.gpu.checkpoints import save, with_compile_model
    from benchmarks.gpu.contenders import Bench

    bench = Bench("cpu", calls, 60) if tiny else Bench("cuda", calls, 900)  # a peer may compile again in a call
    checkpoint = save(model, root, bench.device, full_size=not tiny)
    gc.collect()
    torch.cuda.empty_cache()
    shrunk = tiny and model in ("pi0", "pi05")
    ours = [f"--kind={f'{_ADAPTERS}:TinyPi' if shrunk else 'lerobot'}", f"--model={checkpoint}", "--set=chunk_hz=30"]
    if model == "molmoact2":
        ours = ["--kind=molmoact2", f"--model={root / 'original'}"]
    if tiny:
        ours.append("--set=graphs=true")
    server = partial(bench.server, module=_ADAPTERS if shrunk else None)
    contenders: dict[str, Callable[[Result], None]] = {report.DEFAULT: partial(bench.node, arguments=ours)}
    if model == "molmoact2":
        contenders[report.OWN_GRAPH] = partial(bench.node, arguments=[f"--kind={_ADAPTERS}:OwnGraph", ours[1]])
    else:
        contenders[report.FAST] = partial(bench.node, arguments=[*ours, "--set=fast=true"], compiles=True)
    contenders[report.PLAIN] = partial(server, checkpoint=checkpoint)
    if compiled := with_compile_model(checkpoint):
        contenders[report.COMPILED] = partial(server, checkpoint=compiled, compiles=True)
    return contenders


if __name__ == "__main__":
    main()
