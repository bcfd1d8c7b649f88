from pathlib import Path
from typing import Literal

import numpy as np
import pytest

from nori_bus import Adapter, Meta
from nori_bus.policy.loading import build_adapter
from nori_bus.wire.matching import out_of_range
from tests.support.bus import refused


class Settable(Adapter):
    meta = Meta(horizon=np.int64(2), joints=["a", "b"], chunk_hz=10)

    def __init__(
        self,
        model: Path,
        fast: bool = False,
        sizes: tuple[int, ...] = (),
        names: dict[str, str] | None = None,
        dtype: Literal["float32", "bfloat16"] = "float32",
        gain=1.0,
    ):
        self.given = (model, fast, sizes, names, dtype, gain)

    def act(self, observation):
        return np.zeros((2, 2))


KIND = f"{__name__}:Settable"


def test_settings_take_their_parameters_types():
    settings = {"model": "m", "fast": "Yes", "sizes": "1, 2", "names": "a:x,b:y", "dtype": "bfloat16", "gain": "2"}
    assert build_adapter(KIND, settings).given == (Path("m"), True, (1, 2), {"a": "x", "b": "y"}, "bfloat16", 2.0)


def test_the_operator_overrules_the_adapter_and_defaults_follow():
    meta = build_adapter(KIND, {"model": "m", "chunk_hz": "25", "joints": "x,y"}).meta
    assert (meta.kind, meta.chunk_hz, meta.history_hz, meta.abilities) == (KIND, 25, 25, ("act",))
    assert (meta.joints, meta.state_names, meta.dof, meta.state_dim) == (("x", "y"), ("x", "y"), 2, 2)


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        ("lerobto", {}, "did you mean lerobot"),
        ("no_such_module:Policy", {}, "cannot import"),
        ("pathlib:Path", {}, "not a subclass"),
        (KIND, {}, "needs --model"),
        (KIND, {"model": "m", "fsat": "1"}, "did you mean fast"),
        (KIND, {"model": "m", "fast": "perhaps"}, "fast=perhaps"),
        (KIND, {"model": "m", "dtype": "fp8"}, "dtype=fp8"),
        ("fake", {"chunk_hz": "0"}, "above 0"),
        ("fake", {"chunk_hz": "nan"}, "above 0"),
        ("fake", {"joints": "a,b"}, "2 joints are named, and an action has 6"),
        ("fake", {"joints": "a,a,b,c,d,e"}, "twice"),
    ],
)
def test_wrong_kinds_and_settings_are_named(kind, settings, words):
    with refused("bad_setting", words):
        build_adapter(kind, settings)


def test_state_in_the_wrong_units_is_flagged():
    degrees = Meta(state_names=("pan", "lift"), state_min=(-60, 40), state_max=(60, 180), units="degrees")
    radians = Meta(state_names=("pan", "lift"), state_min=(-1, 0.5), state_max=(1, 3))
    assert out_of_range(degrees, np.array([65, 35.0])) is None
    assert "radians" in out_of_range(degrees, np.radians([30, 120]))
    assert "lift is 120" in out_of_range(radians, np.array([0.5, 120]))
