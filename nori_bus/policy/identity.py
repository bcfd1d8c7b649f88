"""The `checkpoint` of an adapter that names none. It changes with the settings, and with a local model's content.

Neither a local model's path nor its times count, so a copy on another machine is the same checkpoint.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

_READ_BYTES = 2**27  # in all; a larger model is sampled evenly, up to each file's end
_BLOCK_BYTES = 2**14
MAX_MODEL_FILES = 4096
_SECRETS = ("token", "secret", "password", "api_key")  # every reader sees the identity, and could test a guess on it


def default_checkpoint(kind: str, source: str, settings: Mapping[str, object]) -> str:
    told = {name: value for name, value in settings.items() if not name.lower().endswith(_SECRETS)}
    if not told:
        return f"{kind}:{source}"
    model = told.get("model")
    # Path's own methods raise on some strings that are no paths.
    path = os.path.expanduser(model) if isinstance(model, str | Path) else ""  # noqa: PTH111
    if os.path.exists(path):  # noqa: PTH110
        told["model"] = _content(Path(path))
    plain = msgspec.to_builtins(sorted(told.items()), enc_hook=_plain)
    return f"{kind}:{source}#{hashlib.sha256(repr(plain).encode()).hexdigest()[:16]}"


def _plain(value: object) -> str:
    return str(value) if isinstance(value, Path) else type(value).__qualname__


def _content(model: Path) -> str:
    sizes = {path: path.stat().st_size for path in islice(model_files(model), MAX_MODEL_FILES)}
    stride_bytes = max(_BLOCK_BYTES, _BLOCK_BYTES * sum(sizes.values()) // _READ_BYTES)
    digest = hashlib.sha256()
    for path, size_bytes in sizes.items():
        digest.update(ascii((path.relative_to(model).as_posix(), size_bytes)).encode())
        with suppress(OSError), path.open("rb", buffering=0) as file:  # if it matters, the adapter will say so
            for at in (*range(0, size_bytes, stride_bytes), max(0, size_bytes - _BLOCK_BYTES)):
                file.seek(at)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()


def model_files(model: Path) -> Iterator[Path]:
    """In a fixed order, and without what tools leave beside a model: .git, .DS_Store, __pycache__."""
    if model.is_file():
        yield model
    seen = set()
    for folder, inner, names in os.walk(model, followlinks=True):
        seen.add(os.path.realpath(folder))
        inner[:] = sorted(
            name
            for name in inner
            if not name.startswith((".", "__pycache__")) and os.path.realpath(Path(folder, name)) not in seen
        )
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(os.path.isfile, paths)
