"""An adapter whose weights are a JSON file, for tests that swap checkpoints. A worker process imports it quickly."""

import ctypes
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from nori_bus import Adapter, Guidance, Meta, Observation, Prediction


class Weighted(Adapter):
    """Every action is the weights' `value`. Other weights, and some instructions, make it misbehave."""

    def __init__(self, model: Path):
        self._weights = weights = json.loads((model / "weights.json").read_text())
        meta = {"joints": ("shoulder", "elbow"), "chunk_hz": 30, "horizon": 60, "supports_rtc": True}
        self.meta = Meta(**{**meta, "source": str(model), **weights.get("meta", {})})

    def load(self):
        if "dies_if" in self._weights and Path(self._weights["dies_if"]).exists():
            os.kill(os.getpid(), 9)
        while "waits_for" in self._weights and not Path(self._weights["waits_for"]).exists():
            time.sleep(0.02)
        self._ballast = b"x" * self._weights.get("ballast_bytes", 0)

    def warm_up(self, observation):
        pass

    def act(self, observation: Observation):
        match observation.instruction.split():
            case ["hang"]:
                print("hanging", flush=True)
                ctypes.PyDLL(None).sleep(3600)  # with the GIL
            case ["fork"]:
                return self._answer(observation, child=subprocess.Popen(["sleep", "600"]).pid)
            case ["unencodable"]:
                return self._answer(observation, thing=object())
        if self._weights.get("fails"):
            raise RuntimeError("these weights cannot act")
        while "acts_after" in self._weights and not Path(self._weights["acts_after"]).exists():
            time.sleep(0.02)
        if "diary" in self._weights:
            with Path(self._weights["diary"]).open("a") as diary:
                print(json.dumps(_seen(observation)), file=diary)
        return self._answer(observation)

    def chat(self, observation):
        yield from observation.instruction.split()
        return {"text": observation.instruction}

    def _answer(self, observation, **info):
        calls = observation.memory["calls"] = observation.memory.get("calls", 0) + 1
        actions = np.full((self.meta.horizon, self.meta.dof), self._weights["value"])
        guidance = Guidance(applied=True) if observation.continuation else None
        return Prediction(actions, guidance=guidance, info={"calls": calls, "seen": _seen(observation), **info})


def _seen(observation):
    sums = {name: int(pixels.sum()) for name, pixels in observation.images.items()}
    depths = {name: int(depth.sum()) for name, depth in observation.depths.items()}
    return {"seed": observation.seed, "state": observation.state.tolist(), "images": sums, "depths": depths}
