import codecs
import shutil
import stat
from pathlib import Path

import pytest
import zmq.auth

from nori_bus import Client
from nori_bus.keys.access import Identity
from nori_bus.keys.folder import Credentials, KeyFolder
from tests.support.bus import refused

SAMPLE = Path(__file__).parent / "samples" / "format-1"


def test_secrets_are_the_owners_alone_and_stay_out_of_the_allow_list(rig):
    bundle = rig.bundle("arm1")
    secrets = sorted(rig.folder.rglob("*.key_secret"))
    assert secrets == [bundle / "client.key_secret", *(rig.keys.path / f"{n}.key_secret" for n in ("client", "node"))]
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets} == {0o600}
    assert not any("secret-key" in path.read_text() for path in rig.folder.rglob("*.key"))


def test_pyzmq_reads_our_certificates(rig):
    ours = Credentials.read(rig.bundle("arm1"))
    public, secret = zmq.auth.load_certificate(rig.bundle("arm1") / "client.key_secret")
    assert (public.decode(), secret.decode()) == (ours.public_key, ours.secret_key)
    assert public in zmq.auth.load_certificates(rig.keys.clients_path)


def test_what_macos_leaves_beside_copied_keys_is_ignored(rig):
    bundle = rig.bundle("arm1")
    before = Credentials.read(bundle), rig.keys.clients()
    for path in [*rig.folder.rglob("*.key*")]:
        for name in (f"._{path.name}", ".DS_Store", f"{path.name}:Zone.Identifier"):
            path.with_name(name).write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    assert (Credentials.read(bundle), rig.keys.clients()) == before
    (bundle / "client.key_secret").rename(rig.folder / "kept")
    with refused("bad_keys", "it has none"):
        Credentials.read(bundle)


def test_nothing_is_ever_overwritten(rig):
    bundle = rig.bundle("arm1")
    before = {path: path.read_bytes() for path in rig.folder.rglob("*.key*")}
    with refused("bad_keys", "never overwritten"):
        KeyFolder.create(rig.keys.path)
    with refused("bad_keys", "never overwritten"):
        rig.keys.add("arm2", "robot", bundle)
    with refused("bad_keys", "already"):
        rig.keys.add("ARM1", "robot", rig.folder / "other")
    with refused("bad_keys", "listed already, as arm1"):
        rig.keys.add("twin", "admin", None, public_key=str(bundle / "client.key"))
    assert {path: path.read_bytes() for path in rig.folder.rglob("*.key*")} == before


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".hidden", "two words", "x\n"])
def test_a_name_cannot_leave_the_folder(rig, name):
    with refused("bad_request", "not a name"):
        rig.keys.add(name, "robot", rig.folder / "bundle")


def test_a_client_may_bring_a_key_made_by_pyzmq(rig, tmp_path):
    public_file, _ = zmq.auth.create_certificates(tmp_path, "mine")
    rig.keys.add("arm7", "robot", tmp_path, public_key=public_file)
    with Client(rig.node().address, tmp_path) as bus:
        assert (bus.robot, bus.describe().key) == ("arm7", "arm7")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('role = "robot"', "Role=Robot").encode(),
    ],
)
def test_files_open_as_editors_save_them(rig, resave):
    credentials, clients = Credentials.read(rig.bundle("arm1")), rig.keys.clients()
    for path in rig.folder.rglob("*.key*"):
        path.write_bytes(resave(path.read_text()))
    assert (Credentials.read(rig.bundle("arm1")), rig.keys.clients()) == (credentials, clients)


def test_a_damaged_or_doubled_file_admits_nobody_and_spares_the_rest(rig):
    rig.bundle("arm1")
    shutil.copy(rig.keys.clients_path / "arm1.key", rig.keys.clients_path / "copy.key")
    (rig.keys.clients_path / "torn.key").write_text("curve\n  public-key = ")
    zmq.auth.create_certificates(rig.keys.clients_path, "roleless")
    identities, problems = rig.keys.clients()
    assert list(identities.values()) == [Identity("admin", "admin")]
    assert [problem.split()[0] for problem in problems] == ["copy", "roleless.key", "torn.key"]


def test_a_later_format_is_refused_by_name(rig):
    path = rig.bundle("arm1") / "node.key"
    path.write_text(path.read_text().replace('format = "1"', 'format = "2"'))
    with refused("bad_keys", "format 2"):
        Credentials.read(path.parent)


def test_the_format_1_sample_still_works(rig):
    rig.keys = KeyFolder(SAMPLE / "node")
    assert set(rig.keys.clients()[0].values()) == {
        Identity("admin", "admin"),
        Identity("planner", "service", ("arm1", "arm2")),
    }
    node = rig.node()
    for bundle, name in (("node", "admin"), ("planner", "planner")):
        with Client(node.address, SAMPLE / bundle) as bus:
            assert bus.describe().key == name


@pytest.mark.parametrize("use", [Credentials.read, KeyFolder, KeyFolder.create])
def test_a_folder_that_cannot_be_read_says_why(tmp_path, use):
    with refused("bad_keys", "cannot read", "too long"):  # unlike a permission, this holds for root too
        use(tmp_path / ("k" * 300))
