"""What the benchmarks share: photo-like frames, interleaved timing, and a node with keys."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFilter
from numpy.typing import NDArray

from nori_bus import Adapter, Meta, Observation
from nori_bus.keys.folder import KeyFolder
from nori_bus.launch.node import NodeProcess
from nori_bus.wire.images import Pixels

ROOT = Path(__file__).parent.parent
CAMERAS = ("wrist", "third_person")
READER = "benchmarks.support:PixelReader"


def photos(count: int, height: int = 480, width: int = 640, seed: int = 0) -> list[Pixels]:
    """Frames with a photograph's shading, edges and sensor noise: about 60 kB each at 640x480, quality 90."""
    random = np.random.default_rng(seed)
    frames = []
    for _ in range(count):
        shading = PIL.Image.fromarray(random.integers(40, 216, (6, 8, 3), np.uint8))
        picture = shading.resize((width, height), PIL.Image.Resampling.BICUBIC)
        for _ in range(60):
            left, top = random.uniform(0, 1, 2) * (width, height)
            across, down = random.uniform(0.02, 0.2, 2) * (width, height)
            colour = tuple(random.integers(0, 256, 3).tolist())
            PIL.ImageDraw.Draw(picture).ellipse((left, top, left + across, top + down), colour)
        sharp = np.asarray(picture.filter(PIL.ImageFilter.GaussianBlur(0.7)), np.float32)
        frames.append(np.clip(sharp + random.normal(0, 2.5, (height, width, 1)), 0, 255).astype(np.uint8))
    return frames


def read_pixels(images: Sequence[NDArray[Any]], state: NDArray[Any]) -> NDArray[np.float32]:
    """The instant model. Its answer depends on pixels all over each frame, so no server can skip decoding."""
    brightness = sum(float(image[::32, ::32].mean()) for image in images)
    return np.tile(np.asarray(state + brightness, np.float32), (50, 1))


class PixelReader(Adapter):
    def __init__(self, cameras: tuple[str, ...] = CAMERAS) -> None:
        self.meta = Meta(chunk_hz=30, horizon=50, dof=6, cameras=cameras)

    def act(self, observation: Observation) -> NDArray[np.float32]:
        return read_pixels(list(observation.images.values()), observation.state)


class KeyedNode(NamedTuple):
    node: NodeProcess
    keys: Path  # an admin's

    @property
    def address(self) -> str:
        return self.node.address


@contextmanager
def keyed_node(*arguments: str) -> Iterator[KeyedNode]:
    with tempfile.TemporaryDirectory() as folder:
        keys = KeyFolder.create(Path(folder) / "keys").path
        # A node looks in its working folder last, and draccus installs a package named `tests` too.
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with NodeProcess(["--keys", keys, *arguments], cwd=ROOT, env=os.environ | {"PYTHONPATH": path}) as node:
            yield KeyedNode(node, keys)


class Spread(NamedTuple):
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, times_s: Sequence[float]) -> "Spread":
        return cls(*(np.percentile(times_s, [50, 99]) * 1e3).tolist())

    def __str__(self) -> str:
        return f"{self.p50_ms:7.2f} / {self.p99_ms:7.2f} ms"


def timed(work: Callable[[], object]) -> float:
    started_s = time.perf_counter()
    work()
    return time.perf_counter() - started_s


def interleave(contenders: Mapping[str, Callable[[int], float]], rounds: int, warm_up: int = 20) -> dict[str, Spread]:
    """Take turns, so that all meet the same machine. Each gets the round's number, and returns its own time."""
    times_s: dict[str, list[float]] = {name: [] for name in contenders}
    order = np.random.default_rng(0)
    for number in range(warm_up + rounds):
        for name in order.permutation(list(contenders)):
            times_s[name].append(contenders[name](number))
    return {name: Spread.of(times[warm_up:]) for name, times in times_s.items()}
