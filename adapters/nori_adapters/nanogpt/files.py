"""Where `ckpt.pt` and `meta.pkl` are. Only those two files are ever downloaded."""

from pathlib import Path

from nori_adapters._common import hub
from nori_bus import BusError, printable
from nori_bus.sdk import listing

_WEIGHTS, _VOCABULARY = "ckpt.pt", "meta.pkl"


def find_weights(model: str) -> Path:
    return _find(model, _WEIGHTS, "model", "")


def find_vocabulary(model: str, meta_repo: str | None) -> Path:
    if meta_repo:
        return _find(meta_repo, _VOCABULARY, "dataset", "")
    path = Path(model).expanduser()
    beside = str(path.parent) if path.is_file() else model
    return _find(beside, _VOCABULARY, "model", "; if the vocabulary is elsewhere, give --set meta_repo=")


def _find(place: str, name: str, repo_type: str, advice: str) -> Path:
    folder = Path(place).expanduser()
    if folder.is_file():
        return folder
    if not folder.is_dir():
        if not hub.is_hub_id(place):
            raise BusError("load_failed", f"there is no folder {printable(place)}, and a Hub id looks like owner/name")
        folder = hub.download(place, repo_type=repo_type, allow_patterns=[name, f"*/{name}"])
    found = [folder / name] if (folder / name).is_file() else sorted(folder.glob(f"*/{name}"))
    if len(found) > 1:
        several = listing(str(path.relative_to(folder)) for path in found)
        raise BusError("load_failed", f"{printable(place)} holds {several}: name one of these files")
    if not found:
        raise BusError("load_failed", f"{printable(place)} has no {name}{advice}")
    return found[0]
