"""The second pass over a recording: the frames to show, as small JPEGs that together fit in a fixed size."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import PIL.Image

from nori_bus.errors import BusError
from nori_bus.incident.thinning import Attention
from nori_bus.incident.tracks import Tracks
from nori_bus.recording.format import read_image
from nori_bus.recording.reader import Recording
from nori_bus.recording.schemas import DecodeError
from nori_bus.wire.images import Image

MAX_BYTES = 20_000_000

_FRAME_BYTES = (2_000, 8_000)  # the least and the most that is planned for one
_SIZES = ((640, 70), (480, 60), (320, 60), (320, 40), (240, 40), (160, 40), (96, 30))  # longest side in px, quality


@dataclass
class Film:
    """One camera's frames."""

    name: str
    recorded: int
    times_s: list[float] = field(default_factory=list)
    jpegs: list[str] = field(default_factory=list)  # in base64


def read_films(recording: Recording, robots: Sequence[Tracks], attention: Mapping[str, Attention]) -> dict[str, Film]:
    """By topic. `attention` is by robot."""
    cameras = [(tracks.run.robot, *item) for tracks in robots for item in tracks.cameras.items()]
    films, chosen, encoders = {}, {}, {}
    for robot, topic, camera in cameras:
        share_bytes, times_s = MAX_BYTES / len(cameras), np.sort(camera.times_s)
        count = int(share_bytes / np.clip(camera.size_bytes / len(times_s), *_FRAME_BYTES))
        chosen[topic] = Counter(times_s[attention[robot].choose(times_s, max(count, 1))].tolist())
        encoders[topic] = _Encoder(share_bytes / chosen[topic].total())
        films[topic] = Film(topic.rpartition("/")[2] + " (as the model saw it)" * camera.is_from_calls, len(times_s))
    for _, packet in recording.packets() if cameras else ():
        topic, time_s = packet.channel.topic, packet.time_ns / 1e9 - recording.unix_times_s[0]
        if topic in chosen and chosen[topic][time_s] > 0:
            chosen[topic][time_s] -= 1
            try:
                jpeg = encoders[topic].encode(read_image(packet))
            except (BusError, DecodeError):
                continue  # a torn frame: its neighbours stand in
            films[topic].times_s.append(round(time_s, 3))
            films[topic].jpegs.append(base64.b64encode(jpeg).decode())
    for film in films.values():
        order = np.argsort(film.times_s, kind="stable")
        film.times_s, film.jpegs = [film.times_s[at] for at in order], [film.jpegs[at] for at in order]
    return films


class _Encoder:
    """Takes the largest size that fits. A camera's frames are alike, so it starts from the size that fitted last."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes, self._size = max_bytes, 0

    def encode(self, image: Image) -> bytes:
        if image.encoding == "jpeg" and len(image.data) <= self._max_bytes:
            return bytes(image.data)
        picture = PIL.Image.fromarray(image.to_rgb())
        for size in range(self._size, len(_SIZES)):
            side_px, quality = _SIZES[size]
            picture.thumbnail((side_px, side_px), PIL.Image.Resampling.BILINEAR, reducing_gap=1)
            picture.save(jpeg := io.BytesIO(), "JPEG", quality=quality, optimize=True)
            if jpeg.tell() <= self._max_bytes:
                break
        self._size = max(size - (jpeg.tell() < self._max_bytes / 2), 0)
        return jpeg.getvalue()
