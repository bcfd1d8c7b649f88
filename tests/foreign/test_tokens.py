import pytest

from nori_foreign.tokens import read_token
from tests.support.bus import refused


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["sésame", "sésame\n", " sésame\r\n\r\n"])
def test_a_file_is_read_as_editors_save_it(tmp_path, monkeypatch, encoding, text):
    monkeypatch.setenv("NORI_TEST_TOKEN", "the file wins")
    (tmp_path / "token").write_bytes(text.encode(encoding))
    assert read_token(tmp_path / "token", "NORI_TEST_TOKEN") == "sésame"


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"\n", "alone"), (b"one\ntwo", "one line"), (b"\xe9", "UTF-8"), (b"x" * 70_000, "over 65536 bytes")],
    ids=["empty", "two lines", "latin-1", "long"],
)
def test_a_file_with_no_single_token_is_refused(tmp_path, data, words):
    (tmp_path / "token").write_bytes(data)
    with refused("bad_setting", words):
        read_token(tmp_path / "token", "NORI_TEST_TOKEN")
