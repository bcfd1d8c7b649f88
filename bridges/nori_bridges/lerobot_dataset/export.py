"""`nori-bus export`, from its settings to a whole folder."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nori_bridges.lerobot_dataset.layout import INTERVENTION, Layout, layout_like, own_layout
from nori_bridges.lerobot_dataset.reading import is_dataset, open_metadata
from nori_bus import BusError, printable
from nori_bus.sdk import listing
from nori_bus.sdk.recordings import Choice, Footage, check_free
from nori_foreign.lerobot import ACTION

OnProgress = Callable[[float], None]
_STDERR = 2


@dataclass(frozen=True, kw_only=True)
class Form:
    """How the dataset is written. None is as recorded."""

    fps: int | None = None
    robot_type: str | None = None
    task: str | None = None
    as_video: bool = True
    like: Path | None = None  # a dataset whose rate, robot type and features it gets
    merges: bool = False  # whether that dataset's episodes come first in it


class Exported(NamedTuple):
    episodes: int  # this and the next two: without those of a merged dataset
    frames: int
    corrected_frames: int
    fps: int
    remarks: list[str]


def export(paths: Sequence[Path], out: Path, choice: Choice, form: Form, on_progress: OnProgress) -> Exported:
    """`out` appears only once it is whole."""
    check_free(out)
    name = printable(str(form.like))
    if form.like and not is_dataset(form.like):
        raise BusError("bad_input", f"{name} is not the folder of a LeRobot dataset: it has no meta/info.json")
    with _hushed(on_progress) as show_progress:
        footage = Footage(paths, choice, show_progress)
        from nori_bridges.lerobot_dataset import writer  # importing LeRobot takes seconds: refusals come first

        if other := form.like and open_metadata(str(form.like)):
            layout = layout_like(other, name, footage, form.fps, form.robot_type)
        else:
            layout = own_layout(footage, form.fps, form.robot_type, as_video=form.as_video)
        with _scratch_beside(out) as scratch:
            takes, root = footage.takes(layout.sources.values(), layout.fps), scratch / "dataset"
            written, has_tasks = writer.write(takes, layout, form.task, root)
            if other:
                writer.describe_like(root, other, name)
                root = writer.merge(other, root, written, scratch) if form.merges else root
            root.rename(out)
    flags = [flag for take in written for flag in take.interventions]
    remarks = [*footage.remarks, *layout.remarks, *_remarks(footage, layout)]
    if not has_tasks:
        remarks.append("no instruction was recorded, so the task is empty: see --task")
    if any(flags) and INTERVENTION not in layout.features and not form.merges:
        remarks.append(f"{name} has no `{INTERVENTION}`, so this has none either: --merge-with gives both one")
    return Exported(len(written), len(flags), sum(flags), layout.fps, list(dict.fromkeys(remarks)))


def _remarks(footage: Footage, layout: Layout) -> Iterator[str]:
    for clip in footage.clips:
        asked = [key for key, source in layout.sources.items() if clip.streams[source].is_from_calls]
        if sensed := [key for key in asked if key != ACTION]:
            yield f"{clip.name}: {listing(sensed)} came from the calls, as no topic had them"
        if len(sensed) < len(asked):
            yield f"{clip.name}: the actions are the policy's chunks, as the robot published none on <robot>/actions"
    if ACTION not in layout.sources:
        yield "the dataset has no actions: there is no act, and no map of joints on <robot>/actions"
    if any(
        source.kind == "depth" and layout.features[key]["dtype"] == "video" for key, source in layout.sources.items()
    ):
        yield "LeRobot's video rounds depth to 12 bits, and by default keeps 0.01 to 10 m; --no-video loses nothing"


@contextmanager
def _scratch_beside(out: Path) -> Iterator[Path]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".nori-bus-export-", dir=out.parent) as scratch:
            yield Path(scratch).resolve()
    except (OSError, RuntimeError, ValueError) as error:  # LeRobot's, FFmpeg's and Arrow's
        raise BusError("bad_output", f"cannot write {printable(f'{out}: {error}')}") from None


@contextmanager
def _hushed(on_progress: OnProgress) -> Iterator[OnProgress]:
    """Only the callback that this gives reaches standard error. Encoders write to its descriptor, unasked."""
    with ExitStack() as undo:
        sink = undo.enter_context(Path(os.devnull).open("w"))
        real = undo.enter_context(os.fdopen(os.dup(_STDERR), "w"))
        undo.enter_context(redirect_stderr(sink))
        undo.callback(os.dup2, real.fileno(), _STDERR)
        os.dup2(sink.fileno(), _STDERR)

        def show_progress(done: float) -> None:
            with redirect_stderr(real):
                on_progress(done)

        yield show_progress
