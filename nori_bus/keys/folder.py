"""Key folders. docs/keys.md describes the format.

A node's folder holds `node.key_secret` and the allow-list in `clients/`. A client's bundle holds `node.key`
and `client.key_secret`. The node's folder is also the bundle of its local admin.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nori_bus.errors import BusError, listing, printable, suggestion
from nori_bus.files.text import is_litter
from nori_bus.keys.access import ROLES, Identity
from nori_bus.keys.certificates import Certificate, is_key
from nori_bus.wire.topics import check_name

_LOCAL_ADMIN = "admin"


@dataclass(frozen=True)
class Credentials:
    """What a client needs to reach one node."""

    name: str
    public_key: str
    secret_key: str = field(repr=False)
    node_key: str

    @classmethod
    def read(cls, bundle: Path) -> "Credentials":
        if not _is_there(bundle / "node.key"):
            raise BusError(
                "bad_keys",
                f"{bundle} is not a key folder, as it has no node.key: give --keys the folder that `nori-bus keys add` "
                "made on the node's machine; if the node is to run here, start with `nori-bus keys init`",
            )
        # A client that brought its own key keeps the file's own name.
        secrets = [path for path in key_files(bundle, "*.key_secret") if path.name != "node.key_secret"]
        if len(secrets) != 1:
            found = listing(sorted(path.name for path in secrets))
            raise BusError(
                "bad_keys", f"{bundle} must hold exactly one .key_secret file, this client's; it has {found}"
            )
        own = Certificate.read(secrets[0])
        if own.secret_key is None:
            raise BusError("bad_keys", f"{secrets[0]} holds no secret key")
        issued = Certificate.read(bundle / "client.key") if (bundle / "client.key").exists() else own
        if issued.public_key != own.public_key:
            raise BusError("bad_keys", f"{secrets[0]} is not the secret of {bundle / 'client.key'}")
        name = issued.metadata.get("name", secrets[0].stem)
        return cls(name, own.public_key, own.secret_key, Certificate.read(bundle / "node.key").public_key)


class KeyFolder:
    """A node's key, and the list of the clients that it admits."""

    def __init__(self, path: Path) -> None:
        if not _is_there(path / "node.key_secret"):
            is_bundle = (path / "node.key").is_file()
            fix = "it is a client's folder" if is_bundle else f"run `nori-bus keys init {path}`"
            raise BusError("bad_keys", f"{path} is not a node's key folder, as it has no node.key_secret: {fix}")
        self.path = path
        self.clients_path = path / "clients"

    @classmethod
    def create(cls, path: Path) -> "KeyFolder":
        _make_key_free_folder(path)
        node = Certificate.generate({"name": "node"})
        node.write(path / "node.key_secret")
        node.write(path / "node.key")
        folder = cls(path)
        admin = Certificate.generate({"name": _LOCAL_ADMIN})
        admin.write(path / "client.key_secret")
        admin.write(path / "client.key")
        folder._admit(admin.public_key, Identity(_LOCAL_ADMIN, "admin"))
        return folder

    def node_secret_key(self) -> str:
        if secret_key := Certificate.read(self.path / "node.key_secret").secret_key:
            return secret_key
        raise BusError("bad_keys", f"{self.path / 'node.key_secret'} holds no secret key")

    def add(
        self,
        name: str,
        role: str,
        bundle: Path | None,
        *,
        robots: Sequence[str] = (),
        public_key: str | None = None,
        policies: Sequence[str] = (),
    ) -> None:
        """Admit a client. Its secret is made here and put only in `bundle`, unless it brings a `public_key`."""
        identity = _identity(name, role, robots, policies)
        if any(path.stem.lower() == name.lower() for path in self.client_files()):
            raise BusError("bad_keys", f"there is a key named {name} already; revoke it first, or use another name")
        if public_key is None:
            if bundle is None:
                raise BusError("bad_keys", "give --out, a folder for the new key, or the client's own --public-key")
            certificate = Certificate.generate({"name": name})
        else:
            certificate = Certificate(_brought_key(public_key), None, {"name": name})
            if holder := self.clients()[0].get(certificate.public_key):
                raise BusError("bad_keys", f"that public key is listed already, as {holder.name}")
        if bundle is not None:
            _make_key_free_folder(bundle, own_secret_is_welcome=public_key is not None)
            Certificate.read(self.path / "node.key_secret").write(bundle / "node.key")
            certificate.write(bundle / "client.key")
            if certificate.secret_key:
                certificate.write(bundle / "client.key_secret")
        self._admit(certificate.public_key, identity)

    def revoke(self, name: str) -> None:
        files = {path.stem: path for path in self.client_files()}
        if name not in files:
            raise BusError("bad_keys", f"there is no key named {printable(name)}; {suggestion(name, files)}")
        try:
            files[name].unlink()
        except OSError as error:
            raise BusError("bad_keys", f"cannot remove {files[name]}: {error.strerror}") from None

    def client_files(self) -> list[Path]:
        try:  # `glob` would take a folder that it cannot read for an empty one
            files = [path for path in self.clients_path.iterdir() if path.suffix.lower() == ".key"]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise BusError("bad_keys", f"cannot read {self.clients_path}: {error.strerror}") from None
        return sorted(path for path in files if not is_litter(path))

    def clients(self) -> tuple[dict[str, Identity], list[str]]:
        """Identities by public key, and what is wrong with the files that admit nobody."""
        identities: dict[str, Identity] = {}
        problems = []
        doubled = set()
        for path in self.client_files():
            try:
                certificate = Certificate.read(path)
                robots, policies = (
                    certificate.metadata.get(name, "").replace(",", " ").split() for name in ("robots", "policies")
                )
                identity = _identity(path.stem, certificate.metadata.get("role", "").lower(), robots, policies)
            except BusError as error:
                problems.append(printable(f"{path.name} admits nobody: {error.message}"))
                continue
            if other := identities.get(certificate.public_key):
                doubled.add(certificate.public_key)
                problems.append(f"{identity.name} and {other.name} have the same key, so neither is admitted")
            identities[certificate.public_key] = identity
        return {key: identity for key, identity in identities.items() if key not in doubled}, problems

    def _admit(self, public_key: str, identity: Identity) -> None:
        _make_folder(self.clients_path)
        metadata = {
            "role": identity.role,
            **({"robots": ",".join(identity.robots)} if identity.robots else {}),
            **({"policies": ",".join(identity.policies)} if identity.policies else {}),
        }
        Certificate(public_key, None, metadata).write(self.clients_path / f"{identity.name}.key")


def key_files(folder: Path, pattern: str) -> list[Path]:
    return [path for path in folder.glob(pattern) if not is_litter(path)]


def _identity(name: str, role: str, robots: Sequence[str], policies: Sequence[str]) -> Identity:
    if role not in ROLES:
        raise BusError("bad_keys", f"there is no role {printable(repr(role))}; {suggestion(role, ROLES)}")
    if robots and role != "service":
        raise BusError("bad_keys", f"only a service key can be granted robots, not a {role} key")
    if policies and role not in ("robot", "service"):
        raise BusError("bad_keys", f"only a robot's or a service's key can be limited to policies, not a {role} key")
    return Identity(
        check_name(name, "key"),
        role,
        tuple(check_name(robot, "robot") for robot in robots),
        tuple(check_name(policy, "policy") for policy in policies),
    )


def _is_there(path: Path) -> bool:
    """Keys that were made with sudo are there, and are not ours to read."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise BusError("bad_keys", f"cannot read {path}: {error.strerror}") from None
    return True


def _brought_key(key_or_path: str) -> str:
    return key_or_path if is_key(key_or_path) else Certificate.read(Path(key_or_path)).public_key


def _make_key_free_folder(path: Path, *, own_secret_is_welcome: bool = False) -> None:
    patterns = ("node.key", "client.key") if own_secret_is_welcome else ("node.key", "client.key", "*.key_secret")
    existing = sorted(found.name for one in patterns for found in key_files(path, one)) if _is_there(path) else []
    if existing:
        raise BusError("bad_keys", f"{path} already holds {listing(existing)}; keys are never overwritten")
    _make_folder(path)


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BusError("bad_keys", f"cannot make the folder {path}: {error.strerror}") from None
