"""The checkpoint of an adapter that names none."""

import shutil

import pytest

from nori_bus import Adapter, Meta
from nori_bus.policy import identity
from nori_bus.policy.loading import build_adapter


class Mine(Adapter):
    meta = Meta(horizon=1, dof=1)

    def __init__(self, model: str = "", gain: float = 1.0, hub_token: str = ""):
        pass

    def act(self, observation):
        return [[0]]


KIND = f"{__name__}:Mine"


def checkpoint(**settings):
    return build_adapter(KIND, {name: str(value) for name, value in settings.items()}).meta.checkpoint


def test_it_changes_with_the_model_and_each_setting_but_not_with_spelling_order_or_a_secret():
    settings = [{}, {"model": "a.pt"}, {"model": "b.pt"}, {"model": "x" * 5000}, {"gain": 2}, {"units": "radians"}]
    assert len({checkpoint(**each) for each in settings}) == len(settings)
    assert checkpoint(model="a.pt", gain=2) == checkpoint(gain=2.0, model="a.pt", hub_token="hunter2")
    assert checkpoint() == f"{KIND}:"


def test_a_folder_counts_by_its_content_wherever_it_lies(tmp_path):
    (folder := tmp_path / "last" / "weights").mkdir(parents=True)
    (folder / "head.bin").write_bytes(bytes(100_000))
    (folder / "loop").symlink_to(folder.parent)
    before = checkpoint(model=folder.parent)
    copy = shutil.copytree(folder.parent, tmp_path / "copy", ignore=shutil.ignore_patterns("loop"))
    (copy / ".DS_Store").write_text("x")
    assert checkpoint(model=copy) == before
    (folder / "head.bin").write_bytes(bytes(50_000) + b"\1" + bytes(49_999))
    assert checkpoint(model=folder.parent) != before


@pytest.mark.parametrize(("at", "changed_bytes"), [(0, 1), (2**29, 2**24), (2**32 - 1, 1)])
def test_a_large_file_is_sampled_from_end_to_end(tmp_path, monkeypatch, at, changed_bytes):
    monkeypatch.setattr(identity, "_READ_BYTES", 2**22)
    with (path := tmp_path / "model.bin").open("wb", buffering=0) as file:
        file.truncate(2**32)
        before = checkpoint(model=path)
        file.seek(at)
        file.write(b"\1" * changed_bytes)
    assert checkpoint(model=path) != before
