import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_foreign.observation_keys import flatten, nest, plain_name
from tests.support.bus import refused

KEYS = st.text("ab/._", min_size=1, max_size=3)
NESTED = st.recursive(st.integers(), lambda inner: st.dictionaries(KEYS, inner, min_size=1), max_leaves=4)


@settings(max_examples=40)
@given(st.dictionaries(KEYS, NESTED, max_size=3))
def test_nesting_undoes_flattening(observation):
    assert nest(flatten(observation)) == observation


@pytest.mark.parametrize(
    "key", ["top", "observation/top", "observation.images.top", "images[top]", "video.top", "observation[image][top]"]
)
def test_usual_prefixes_are_not_part_of_a_name(key):
    assert plain_name(key) == "top"


def test_limits_and_clashes_are_named():
    with refused("too_large", "1024 keys"):
        flatten({"images": dict.fromkeys(map(str, range(1025)))})
    with refused("too_large", "nested"):
        flatten(nest({"a" + "[a]" * 9: 1}))
    for flat in ({"a": 1, "a[b]": 2}, {"a[b]": 2, "a": 1}, {"a": 1, "a[b][c]": 2}):
        with refused("bad_setting", "clashes"):
            nest(flat)
