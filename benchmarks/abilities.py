"""What the pathmind, gpct and chat bridges add to the bare model call. The aim: 10% or 3 ms, whichever is more.

The bare call is the model's own library, in this process. The other goes over HTTP to a bridge, then to a node.
"""

import base64
import http.client
import io
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import PIL.Image

from benchmarks.support import ROOT, interleave, keyed_node, photos, timed
from nori_bus import Client, Image

_CARTPOLE = ROOT / "examples" / "cartpole"
_QUESTION = "Describe this image."
_ANSWER_TOKENS = 16


class Case(NamedTuple):
    about: str
    node_flags: list[str]
    bridge_flags: list[str]
    path: str
    body: object
    bare: Callable[[], object]
    rounds: int


def pathmind() -> Case:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(_CARTPOLE / "policy.onnx", options)
    return Case(
        "pathmind, the CartPole policy",
        ["--kind", "onnx", "--model", str(_CARTPOLE)],
        ["pathmind", "--schema", str(_CARTPOLE / "schema.yaml")],
        "/predict/",
        {"position": 0.1, "velocity": 0.0, "pole": [0.02, 0.0]},
        lambda: session.run(None, {"state": np.array([[0.1, 0, 0.02, 0]], np.float32)}),
        1000,
    )


def gpct(folder: Path) -> Case:
    import torch

    from nori_adapters.nanogpt.model import read_checkpoint
    from tests.support.models.nanogpt import TOKENS, build_nanogpt

    tokens = [*TOKENS, *map(str, range(5273 - len(TOKENS)))]  # as many as the chess harness has
    build_nanogpt(folder, tokens=tokens, n_layer=6, n_embd=384, block_size=512)
    model, history = read_checkpoint(folder / "ckpt.pt").model, tokens[100:161]

    @torch.inference_mode()
    def bare() -> object:
        logits = model(torch.arange(97, 161)[None], use_cache=False, logits_to_keep=1).logits
        return logits[0, -1, : len(tokens)].softmax(0).tolist()

    flags = ["--kind", "nanogpt", "--model", str(folder), "--set", "device=cpu"]
    return Case("gpct, 13M weights, 64 tokens", flags, ["gpct"], "/predict", {"historyTokens": history}, bare, 150)


def chat(name: str) -> Case:
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(name, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype="float32")
    jpeg = Image.of(photos(1)[0]).to_jpeg()

    def asking(image: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"role": "user", "content": [image, {"type": "text", "text": _QUESTION}]}]

    def bare() -> object:
        messages = asking({"type": "image", "image": PIL.Image.open(io.BytesIO(jpeg))})
        inputs = processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        return processor.decode(model.generate(**inputs, do_sample=False, max_new_tokens=_ANSWER_TOKENS)[0])

    url = "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
    return Case(
        f"chat, one photo, {_ANSWER_TOKENS} tokens",
        ["--kind", "vlm", "--model", name, "--set", "split_images=false", "--set", "device=cpu"],
        ["chat"],
        "/v1/chat/completions",
        {"model": name, "max_tokens": _ANSWER_TOKENS, "messages": asking({"type": "image_url", "image_url": url})},
        bare,
        31,
    )


@contextmanager
def served(case: Case) -> Iterator[Callable[[], object]]:
    with keyed_node(*case.node_flags) as node:
        with Client(node.address, node.keys) as bus:
            bus.wait_ready(600)
        flags = [*case.bridge_flags, "--node", node.address, "--keys", str(node.keys), "--port", "0"]
        command = [sys.executable, "-m", "nori_bus", "bridge", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bridge:
            try:
                with closing(http.client.HTTPConnection("127.0.0.1", _port_once_ready(bridge))) as connection:
                    yield lambda: _post(connection, case)
            finally:
                bridge.terminate()


def _port_once_ready(bridge: subprocess.Popen[str]) -> int:
    log = ""
    for line in bridge.stderr or ():
        log += line
        if (listening := re.search(r"listening on \S+:(\d+)", log)) and "says ready" in log:
            return int(listening[1])
    raise click.ClickException(f"the bridge did not start: {log}")


def _post(connection: http.client.HTTPConnection, case: Case) -> bytes:
    connection.request("POST", case.path, json.dumps(case.body).encode(), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    content = reply.read()
    assert reply.status == 200, content
    return content


def measure(case: Case) -> str:
    with served(case) as post:
        contenders = {"bare": lambda _: timed(case.bare), "bridge": lambda _: timed(post)}
        results = interleave(contenders, case.rounds, warm_up=max(1, case.rounds // 20))
    bare_ms, bridge_ms = results["bare"].p50_ms, results["bridge"].p50_ms
    verdict = "within the aim" if bridge_ms - bare_ms <= max(3, bare_ms / 10) else "OVER THE AIM"
    return f"{case.about:<32}{bare_ms:10.2f}{bridge_ms:10.2f}{bridge_ms - bare_ms:+10.2f}  {verdict}"


@click.command(help=__doc__)
@click.argument("bridges", nargs=-1, type=click.Choice(["pathmind", "gpct", "chat"]))
@click.option("--vlm", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="The chat model.")
def main(bridges: tuple[str, ...], vlm: str) -> None:
    print(f"{'median, ms':<32}{'bare':>10}{'bridge':>10}{'added':>10}")
    with tempfile.TemporaryDirectory() as folder:
        cases: dict[str, Callable[[], Case]] = {
            "pathmind": pathmind,
            "gpct": lambda: gpct(Path(folder)),
            "chat": lambda: chat(vlm),
        }
        for name in bridges or cases:
            print(measure(cases[name]()), flush=True)


if __name__ == "__main__":
    main()
