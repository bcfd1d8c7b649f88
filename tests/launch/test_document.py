"""YAML as people save it, and its limits."""

import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nori_bus.files.document import MAX_FILE_BYTES
from nori_bus.launch.reading import BadFile
from tests.support.launch import launch_file, problems, read

SAMPLE = Path(__file__).with_name("samples") / "version-1.yaml"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40))


def commands(path):
    return {name: getattr(process.command, "argv", process.command) for name, process in read(path).items()}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"---\n{text}...\n---\n".encode(),
        lambda text: text.replace("flags:", "Flags:").replace("no-images", "NO_IMAGES").encode(),
        lambda text: text.replace("insecure: true", "--insecure: Yes").replace("run: ", "run: nori-bus ").encode(),
    ],
)
def test_other_ways_of_saving_mean_the_same(tmp_path, save):
    (tmp_path / "saved.yml").write_bytes(save(SAMPLE.read_text("utf-8")))
    assert commands(tmp_path / "saved.yml") == commands(SAMPLE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("# nothing\n", "is empty"),
        ("#" * (MAX_FILE_BYTES + 1), "is over 262144 bytes"),
        ("[" * 5000, "nested more than 32 deep"),
        (TOWER, "nested more than 32 deep"),
        (LAUGHS, "with aliases written out"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 30}]", "with aliases written out"),
        ("a: &a [*a]", "1:8: no anchor &a is complete"),
        ("a: 1\nb: 2\na: 3", "3:1: a is given twice; the first is on line 1"),
        ("a: !!python/name:os.getcwd", "1:4: the tag tag:yaml.org,2002:python/name:os.getcwd means nothing"),
        ("a: 1\n---\nb: 2", "3:1: a second document"),
        ("[a]: 1", "1:1: a key must be a name"),
        ("a:\n\tb: 1", "indent with spaces"),
        ("a:\n  b:\xa01\n  c: 2", "3:4: not YAML"),
        ("```yaml\na: 1\n```", "remove the Markdown fence"),
        ("a: {port: ${PORT}}", "quote a ${VARIABLE}"),
        ("a: 'open\nb: 1\n", "from line 1"),
        ('a: "\\Uffffffff"', "not YAML"),
        ("a: caf\xe9 noir".encode("latin-1"), "save it as UTF-8"),
        ("- a", "expected `key: value` lines, found a list"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_refused(tmp_path, data, message):
    (tmp_path / "bad.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    (problem,) = problems(tmp_path / "bad.yaml")
    assert message in problem


def test_a_missing_file_and_a_folder(tmp_path):
    assert problems(tmp_path / "none.yaml") == ["cannot be read: No such file or directory"]
    assert problems(tmp_path) == ["cannot be read: Is a directory"]


def test_values_stay_as_they_were_written(tmp_path):
    path = launch_file(tmp_path, "p: {command: [echo, no, 010, 1.10, 12:30, 2024-01-01]}")
    assert commands(path)["p"] == ("echo", "no", "010", "1.10", "12:30", "2024-01-01")


def test_an_alias_is_the_latest_anchor_of_its_name(tmp_path):
    path = launch_file(tmp_path, "p: {command: [echo, &a one, *a, &a two, *a]}")
    assert commands(path)["p"] == ("echo", "one", "one", "two", "two")


def test_own_keys_win_over_merged_ones_and_the_first_merge_over_the_second(tmp_path):
    path = launch_file(
        tmp_path,
        """
        a: &a {command: echo a, max-restarts: 1}
        b: &b {command: echo b, max-restarts: 2, optional: true}
        c: {<<: [*a, *b], command: echo c}
        """,
    )
    merged = read(path)["c"]
    assert (merged.command, merged.max_restarts, merged.optional) == (("echo", "c"), 1, True)


@settings(max_examples=40)
@given(st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, data):
    words = SAMPLE.read_text("utf-8").split(" ")
    debris = st.sampled_from(["", "[]", "{}", "~", "[[a]]", "{a: {b: c}}", "*local", "$", "${", "nan", "'", '"\\0"'])
    for at in data.draw(
        st.lists(st.sampled_from([at for at, word in enumerate(words) if word]), min_size=1, max_size=2)
    ):
        words[at] = data.draw(debris) + "\n" * words[at].count("\n")
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_text(" ".join(words), "utf-8")
    with contextlib.suppress(BadFile):
        assert read(path)
