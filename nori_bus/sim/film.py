"""A GIF of a few episodes. It is drawn afterwards from the commands, so filming costs the robot no time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from nori_bus.sim.driver import SimDriver
from nori_bus.sim.episode import Episode

Colour = tuple[int, int, int]

_EPISODES = 6
_SIZE_PX = 320
_FRAME_MS = 50
LAST_FRAME_MS = 500
_TEXT, _REACHED, _MISSED = (150, 162, 186), (64, 214, 150), (240, 100, 100)


class FilmedEpisode(Episode):
    def __init__(self, seed: int, now_s: float, *, drifting: bool = False, shown_seed: int | None = None) -> None:
        super().__init__(seed, now_s, drifting=drifting, shown_seed=shown_seed)
        self._retake = partial(Episode, seed, now_s, drifting=drifting, shown_seed=shown_seed)
        self._commands: list[tuple[float, dict[str, float]]] = []

    def apply(self, goal_deg: Mapping[str, float], now_s: float) -> None:
        super().apply(goal_deg, now_s)
        self._commands.append((now_s, dict(goal_deg)))

    def frames(self, title: str) -> Iterator[tuple[PIL.Image.Image, int]]:
        """Each picture, and for how many milliseconds to show it."""
        retake, commands, now_s = self._retake(), self._commands[::-1], self._started_s
        while True:
            while commands and commands[-1][0] <= now_s:
                commanded_s, goal_deg = commands.pop()
                retake.apply(goal_deg, commanded_s)
            if retake.is_over(now_s):
                break
            yield _picture(retake, now_s, title, f"{now_s - self._started_s:.1f} s", _TEXT), _FRAME_MS
            now_s += _FRAME_MS / 1e3
        success_s = retake.success_s(now_s)
        verdict = ("missed", _MISSED) if success_s is None else (f"reached in {success_s:.1f} s", _REACHED)
        yield _picture(retake, now_s, title, *verdict), LAST_FRAME_MS


class FilmedDriver(SimDriver):
    episode_type = FilmedEpisode
    filmed: tuple[FilmedEpisode, ...] = ()

    def reset(self) -> bool:
        if len(self.filmed) < _EPISODES and isinstance(self.episode, FilmedEpisode):
            self.filmed += (self.episode,)
        return super().reset()

    def write_film(self, path: Path) -> None:
        write_gif(self.filmed, path)


def write_gif(episodes: Sequence[FilmedEpisode], path: Path) -> None:
    frames = [frame for at, episode in enumerate(episodes, 1) for frame in episode.frames(f"episode {at}")]
    save_gif(frames, path)


def save_gif(frames: Sequence[tuple[PIL.Image.Image, int]], path: Path, colours: int = 64) -> None:
    """Each picture, and for how many milliseconds to show it. Those that end an episode last `LAST_FRAME_MS`."""
    pictures, durations_ms = zip(*frames, strict=True)
    # One palette for all frames keeps the file small and the colours steady.
    samples = [pictures[0], *(picture for picture, ms in frames if ms == LAST_FRAME_MS)]
    sheet = PIL.Image.fromarray(np.vstack([np.asarray(picture) for picture in samples]))
    palette = sheet.quantize(colours, PIL.Image.Quantize.MAXCOVERAGE)
    first, *rest = (picture.quantize(palette=palette, dither=PIL.Image.Dither.NONE) for picture in pictures)
    first.save(path, save_all=True, append_images=rest, duration=list(durations_ms), loop=0)


def _picture(episode: Episode, now_s: float, title: str, status: str, colour: Colour) -> PIL.Image.Image:
    return captioned(PIL.Image.fromarray(episode.image(now_s, _SIZE_PX)), title, status, _TEXT, colour)


def captioned(picture: PIL.Image.Image, title: str, status: str, ink: Colour, colour: Colour) -> PIL.Image.Image:
    draw, font = PIL.ImageDraw.Draw(picture), PIL.ImageFont.load_default(14)
    draw.text((12, 8), title, ink, font)
    draw.text((picture.width - 12 - draw.textlength(status, font), 8), status, colour, font)
    return picture
