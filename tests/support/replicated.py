"""An adapter for replicas in other processes. Its answers say where it ran and what it saw, and options steer it."""

import os
import time
import zlib
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from nori_bus import Adapter, BusError, Guidance, Meta, Prediction

KIND = "tests.support.replicated:Witness"


class Witness(Adapter):
    """It keeps its notes in the folder `model`, where the file `checkpoint` stands for its weights."""

    _is_broken = False

    def __init__(self, model: Path, max_batch: int = 1):
        self._folder, self.max_batch = model, max_batch
        self.meta = Meta(
            chunk_hz=30,
            horizon=4,
            dof=2,
            cameras=("top",),
            history=2,
            supports_rtc=True,
            state_min=(0, 0),
            state_max=(1000, 1000),
        )

    def load(self):
        checkpoint = (self._folder / "checkpoint").read_text().format(pid=os.getpid())
        self.meta = replace(self.meta, checkpoint=checkpoint)
        (self._folder / f"loaded-{os.getpid()}").touch()

    def close(self):
        (self._folder / f"closed-{os.getpid()}").touch()

    def act(self, observation):
        options, continuation = observation.options, observation.continuation
        if "note" in options:
            (self._folder / f"{options['note']}-{os.getpid()}").touch()
        while "until" in options and not (self._folder / options["until"]).exists():
            time.sleep(0.01)
        time.sleep(options.get("wait_s", 0))
        self._is_broken = self._is_broken or options.get("fail") == "for good"
        if self._is_broken:
            raise RuntimeError("CUDA error")
        if options.get("fail") == "caller":
            raise BusError("bad_input", "no such cup")
        if options.get("fail") == "model":
            raise ValueError("a bug")
        if "remember" in options:
            observation.memory.setdefault("words", []).append(options["remember"])
        noise = np.random.default_rng(observation.seed).random((4, 2))
        return Prediction(
            observation.state + noise,
            model_rows=noise,
            guidance=continuation and Guidance(applied=True, execution_horizon=len(continuation.model_rows)),
            warnings=["from the model"],
            info={
                "pid": os.getpid(),
                "instruction": observation.instruction,
                "pixels": [zlib.crc32(step.images["top"].tobytes()) for step in (*observation.past, observation)],
                "frame": zlib.crc32(observation.frames["top"].data),
                "words": observation.memory.get("words", []),
                "timeout_s": observation.timeout_s,
            },
        )

    def act_batch(self, observations):
        (self._folder / f"batch-{len(observations)}").touch()
        outcomes = []
        for observation in observations:
            try:
                outcomes.append(self.act(observation))
            except BusError as error:
                outcomes.append(error)
        return outcomes

    def chat(self, observation):
        options, words = observation.options, observation.instruction.split()
        try:
            for at, word in enumerate(words):
                if at == 2 and "die_once" in options and not (death := self._folder / options["die_once"]).exists():
                    time.sleep(0.5)  # the parts so far get out
                    death.touch()
                    os._exit(1)
                yield f"{word}{os.getpid()}" if options.get("varies") else word
                time.sleep(options.get("wait_s", 0))
        finally:
            (self._folder / f"chat-ended-{options.get('note')}").touch()
        return {"words": len(words), "remembered": observation.memory.get("words", [])}

    def point(self, observation):
        return {"sizes": [image.shape[:2] for image in observation.images.values()]}
