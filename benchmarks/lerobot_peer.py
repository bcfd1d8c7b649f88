"""The real `lerobot-policy-server` and its real client, on a checkpoint or on the instant model."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.inference import ChunkRequest, ExecutionMode, ObservationSnapshot, RemoteInferenceConfig
from lerobot.policies.act import modeling_act
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.rtc.action_queue import QueueSnapshot
from lerobot.remote_inference import RemoteClient
from numpy.typing import NDArray

from benchmarks.support import ROOT
from nori_bus.wire.images import JPEG_QUALITY, Encoding

_NAME = "benchmark"  # of the deployment, and of every convention that client and server must agree on
_STATE = "observation.state"
_PATIENCE_S = 900.0
_START_TIMEOUT_S = 3600.0  # with `compile_model`, it tunes its kernels first


class LeRobotPeer:
    """Call it with frames, in the checkpoint's order, and state. Its client encodes, and takes no ready JPEGs."""

    def __init__(self, client: Any, mode: ExecutionMode, pid: int) -> None:
        self._client, self._mode, self.pid = client, mode, pid
        self._last: Any = None
        self._cameras = [feature.name for feature in client.capabilities.features if feature.kind == "rgb"]

    def __call__(
        self,
        images: Sequence[NDArray[Any]],
        state: NDArray[Any],
        encoding: Encoding = "raw",
        instruction: str = "",
        played: int = 0,
        delay: int = 0,
        timeout_s: float = _PATIENCE_S,
    ) -> NDArray[np.float32]:
        """With a `delay`, the chunk is guided by what is left of the last one after `played` rows."""
        self._client.config.encoding, self._client.config.action_timeout_s = encoding, timeout_s
        now_s, request_id = time.monotonic(), uuid4().hex
        features = {**dict(zip(self._cameras, images, strict=True)), _STATE: state}
        observation = ObservationSnapshot(features, now_s, instruction, observation_id=request_id)
        left = (self._last.model_actions[played:], self._last.canonical_actions[played:]) if delay else (None, None)
        request = ChunkRequest(observation, QueueSnapshot(0, 0, 0, *left, ()), request_id, 0, self._mode, delay, now_s)
        self._last = self._client.infer(request)
        return np.asarray(self._last.canonical_actions)


@contextmanager
def lerobot_peer(
    checkpoint: Path | None = None,
    *,
    sizes: Sequence[tuple[int, int]] = ((480, 640), (480, 640)),
    host: str = "127.0.0.1",
    prefix: Sequence[str] = (),
    device: str = "cpu",
    guided_rows: int = 0,
    module: str | None = None,
) -> Iterator[LeRobotPeer]:
    """Serve `checkpoint`, or with none the instant model, whose cameras have these (height, width) `sizes`.

    The server listens on `host`. `prefix` goes before its command, as in `ip netns exec NAME`. With `guided_rows`,
    it serves real-time chunking as our node does. `module` is a program that runs the server.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        module = module or ("lerobot.scripts.lerobot_policy_server" if checkpoint else "benchmarks.lerobot_peer")
        endpoint = f"tcp/{host}:{_free_port()}"
        settings = _server_settings(checkpoint or _save_instant(folder / "instant", sizes), endpoint, device)
        mode = ExecutionMode.RTC_GUIDED if guided_rows else ExecutionMode.CHUNK
        if guided_rows:
            rtc = {"execution_horizon": guided_rows, "prefix_attention_schedule": "EXP"}
            settings["execution"] |= {"supported_modes": [mode.value], "rtc": rtc}
        (folder / "server.json").write_text(json.dumps(settings))
        log = folder / "server.log"
        command = [*prefix, sys.executable, "-m", module, f"--config_path={folder / 'server.json'}"]
        output = stack.enter_context(log.open("w"))
        server = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output, cwd=ROOT))
        stack.callback(server.kill)  # it can hang on SIGTERM
        client = _connect(endpoint, server, log)
        stack.callback(client.close)
        offer = client.capabilities
        client.admit(
            features=offer.features,
            action_feature=offer.action_feature,
            semantics=_NAME,
            action_interval=offer.action_interval,
            mode=mode.value,
        )
        yield LeRobotPeer(client, mode, server.pid)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _server_settings(checkpoint: Path, endpoint: str, device: str) -> dict[str, Any]:
    def spec(name: str, feature: dict[str, Any]) -> dict[str, Any]:
        shape = feature["shape"]
        if feature["type"] == "VISUAL":
            return {"name": name, "shape": [*shape[1:], 3], "dtype": "uint8", "kind": "rgb", "semantics": _NAME}
        return {"name": name, "shape": shape, "dtype": "float32", "semantics": _NAME}

    config = json.loads((checkpoint / "config.json").read_text())
    return {
        "deployment": _NAME,
        "semantics": _NAME,
        "model": {"repo_or_path": str(checkpoint.resolve()), "device": device},
        "execution": {"action_deadline_s": _PATIENCE_S, "idle_timeout_s": _PATIENCE_S},
        "zenoh": {"listen_endpoints": [endpoint]},
        "features": [spec(*item) for item in config["input_features"].items()],
        "action_feature": spec("action", config["output_features"]["action"]),
    }


def _connect(endpoint: str, server: "subprocess.Popen[bytes]", log: Path) -> Any:
    settings = RemoteInferenceConfig(
        endpoint=endpoint,
        deployment=_NAME,
        semantics=_NAME,
        chunk_merge="append",
        jpeg_quality=JPEG_QUALITY,
        action_timeout_s=_PATIENCE_S,
    )
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while server.poll() is None and time.monotonic() < deadline_s:
        time.sleep(0.5)
        if "Policy server ready" in log.read_text():
            return RemoteClient.connect(settings)
    raise RuntimeError(f"lerobot-policy-server did not become ready:\n{log.read_text()[-3000:]}")


class _PixelReader(torch.nn.Module):
    """`support.read_pixels`, in the place of ACT's network. The server has turned the pixels into 0..1."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.white = torch.nn.Parameter(torch.tensor(255.0))

    def forward(self, batch: dict[str, Any]) -> tuple[torch.Tensor, None]:
        brightness = sum(image[..., ::32, ::32].mean() for image in batch["observation.images"]) * self.white
        return (batch[_STATE] + brightness).expand(1, 50, -1), None


def _save_instant(folder: Path, sizes: Sequence[tuple[int, int]]) -> Path:
    """With no normalisation, which would be the model's work and not the server's."""
    from safetensors.torch import save_file

    cameras = {
        f"observation.images.{at}": PolicyFeature(FeatureType.VISUAL, (3, *size)) for at, size in enumerate(sizes)
    }
    config = ACTConfig(
        input_features={**cameras, _STATE: PolicyFeature(FeatureType.STATE, (6,))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
        normalization_mapping={},
        chunk_size=50,
        n_action_steps=50,
        device="cpu",
    )
    for part in (config, *make_pre_post_processors(config)):
        part.save_pretrained(folder)
    save_file(_PixelReader(config).state_dict(prefix="model."), folder / "model.safetensors")
    return folder


if __name__ == "__main__":
    from lerobot.scripts.lerobot_policy_server import main

    modeling_act.ACT = _PixelReader
    main()
