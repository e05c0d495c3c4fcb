"""grpcio, set up as docs/security.md says, against a task that requires TLS."""

import re
import subprocess

import grpc
import pytest
from loopback import BINARY

METHODS = [
    "/tensorflow.WorkerService/GetStatus",
    "/tensorflow.MasterService/ListDevices",
    "/varden.v1.Task/Describe",
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    base = tmp_path_factory.mktemp("tls")
    for name in ("ours", "other"):
        subprocess.run([BINARY, "certs", base / name], check=True, stdout=subprocess.DEVNULL)
    return base


@pytest.fixture(scope="module")
def address(folders):
    command = [BINARY, "server", "--tls", folders / "ours"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"grpc://(\S+)", server.stderr.readline())[1]
        finally:
            server.terminate()
            server.communicate()
    assert server.returncode == 0


def connect(address, folders, identity):
    own = [(folders / identity / f).read_bytes() for f in ("key.pem", "cert.pem") if identity]
    credentials = grpc.ssl_channel_credentials((folders / "ours/ca.pem").read_bytes(), *own)
    options = [("grpc.ssl_target_name_override", "varden"), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(address, credentials, options)


def test_a_member_is_served(address, folders):
    with connect(address, folders, "ours") as channel:
        for method in METHODS:
            assert b"localhost" in channel.unary_unary(method)(b"", timeout=60)


@pytest.mark.parametrize("identity", [None, "other"])
def test_a_stranger_is_refused(address, folders, identity):
    with connect(address, folders, identity) as channel:
        for method in METHODS:
            with pytest.raises(grpc.RpcError) as refusal:
                channel.unary_unary(method)(b"", timeout=60)
            assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
