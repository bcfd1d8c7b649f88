"""Opening a LeRobot dataset, with whatever goes wrong put in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nori_bus import BusError, printable
from nori_bus.sdk import needs_extra

_CONVERT = "python -m lerobot.scripts.convert_dataset_v21_to_v30"


def is_dataset(folder: Path) -> bool:
    return (folder / "meta" / "info.json").is_file()


def place_of(location: str) -> dict[str, Any]:
    """LeRobot fetches what a folder lacks from the Hub, under its id. An absolute path is never a valid one."""
    root = Path(location).resolve() if Path(location).is_dir() else None
    return {"repo_id": str(root or location), "root": root}


def open_metadata(location: str) -> Any:
    with needs_extra("lerobot"):
        from lerobot.datasets import LeRobotDatasetMetadata

    with reading(location):
        return LeRobotDatasetMetadata(**place_of(location))


@contextmanager
def reading(location: str) -> Iterator[None]:
    try:
        yield
    except BusError:
        raise
    except Exception as error:  # LeRobot passes on what Arrow, the video decoder and the Hub's client raise
        kind = type(error).__name__
        if kind == "BackwardCompatibilityError":
            why = f"it is in a format before 3.0; convert it with `{_CONVERT}`"
        elif kind == "HFValidationError":
            why = "some of its files are missing" if Path(location).is_dir() else "it is no folder, and no Hub id"
        else:
            why = printable(f"{kind}: {error}", 500)
        raise BusError("bad_input", f"cannot read the dataset {printable(location)}: {why}") from None
