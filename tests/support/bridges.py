"""Real bridges for tests, on a thread or as a command, and the pictures that clients send them."""

import base64
import datetime
import io
import ipaddress
import os
import re
import subprocess
import threading
from pathlib import Path

import httpx
import PIL.Image
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nori_bridges.groot import server as groot_server
from nori_bridges.groot.cli import groot
from nori_bridges.groot.settings import GrootSettings
from nori_bridges.http import app as http_app
from nori_bridges.http.cli import http
from nori_bridges.http.settings import HttpSettings
from nori_bridges.molmoact2 import app as molmoact2_app
from nori_bridges.molmoact2.cli import molmoact2
from nori_bridges.molmoact2.settings import MolmoAct2Settings
from nori_bridges.openpi import app as openpi_app
from nori_bridges.openpi.cli import openpi
from nori_bridges.openpi.settings import OpenpiSettings
from tests.support.bus import eventually, solid
from tests.support.outside_clients import GrootClient

TOKEN = "open-sesame"
STATE = [0, 1.5, -2, 3, 4, 5]


def settings_of(command, settings_class, *arguments):
    """What the command line makes of these arguments, defaults included."""
    return settings_class(**command.make_context(command.name, [str(argument) for argument in arguments]).params)


def node_flags(rig, node):
    address = node if isinstance(node, str) else node.address
    return ["--node", address, "--keys", rig.bundle("bridge", "service"), "--port", 0]


def token_flags(rig):
    (rig.folder / "token").write_text(TOKEN + "\n")
    return ["--token-file", rig.folder / "token"]


def on_thread(rig, bridge):
    """Serve what an `open_bridge` returns, until the rig closes."""
    server = rig.enter_context(bridge)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    rig.callback(thread.join, 20)
    rig.callback(server.stop)
    return server


def http_bridge(rig, node, *flags, ready=True, **client_options):
    """A client of a new HTTP bridge. It sends the token."""
    settings = settings_of(http, HttpSettings, *node_flags(rig, node), *token_flags(rig), *flags)
    server = on_thread(rig, http_app.open_bridge(settings))
    return http_client(rig, server.url, ready=ready, **client_options)


def http_client(rig, url, *, ready=True, verify=False):
    headers = {"X-Nori-Token": TOKEN}
    client = rig.enter_context(httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=verify))
    if ready:
        eventually(lambda: client.get("/ready").is_success, 120)
    return client


def openpi_bridge(rig, node, *flags):
    """The ws:// address of a new openpi bridge."""
    settings = settings_of(openpi, OpenpiSettings, *node_flags(rig, node), *flags)
    return on_thread(rig, openpi_app.open_bridge(settings)).url.replace("http", "ws", 1)


def groot_bridge(rig, node, *flags, ready=True):
    """The tcp:// address of a new GR00T bridge."""
    settings = settings_of(groot, GrootSettings, *node_flags(rig, node), *flags)
    url = on_thread(rig, groot_server.open_bridge(settings)).url
    with GrootClient(url, token=TOKEN) as client:
        eventually(lambda: not ready or "error" not in client.call("get_modality_config"), 120)
    return url


def molmoact2_bridge(rig, node, *flags, ready=True):
    """A client of a new MolmoAct2 bridge."""
    settings = settings_of(molmoact2, MolmoAct2Settings, *node_flags(rig, node), *flags)
    client = http_client(rig, on_thread(rig, molmoact2_app.open_bridge(settings)).url, ready=False)
    eventually(lambda: not ready or client.get("/healthz").is_success, 120)
    return client


def openpi_python():
    """The interpreter that has the real openpi-client, and nothing of ours."""
    python = Path(__file__).parents[2] / ".venv-openpi/bin/python"
    if not python.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test` creates .venv-openpi")
    return python


def run_with_openpi_client(code, *arguments):
    done = subprocess.run([openpi_python(), "-I", "-c", code, *arguments], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    (folder / "cert.pem").write_bytes(signed.public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return folder / "cert.pem", folder / "key.pem"


def tls_flags(rig):
    chain, key = certificate(rig.folder)
    return ["--tls-cert", chain, "--tls-key", key]


def assert_fit_for_strangers(text):
    assert not re.search(r"Traceback|File \"|\.py\b|/tmp/|/home/|site-packages|tcp://", text), text


def picture(pixels=None, file_format="JPEG", mode="RGB", **options):
    out = io.BytesIO()
    PIL.Image.fromarray(solid() if pixels is None else pixels).convert(mode).save(out, file_format, **options)
    return out.getvalue()


def b64(data):
    return base64.b64encode(data).decode()


def act_body(**fields):
    return {"images": [b64(picture())], "state": STATE, "instruction": "pick up the cup", **fields}
