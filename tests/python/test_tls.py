"""Mutual TLS, and the reason that a stranger is given."""

import os
import shutil

import pytest
from support import output_of

import varden


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("tls")
    for authority in "ours", "theirs":
        output_of(os.environ["VARDEN"], "certs", root / authority)
    shutil.copytree(root / "theirs", root / "trusting")
    shutil.copy(root / "ours" / "ca.pem", root / "trusting")
    return root


@pytest.fixture(scope="module")
def secure_cluster(folders):
    with varden.local_cluster(ps=2, tls=folders / "ours") as cluster:
        yield cluster


def test_a_holder_of_a_certificate_is_let_in(secure_cluster, folders, monkeypatch):
    with secure_cluster.connect() as client:
        client.table("t", 1).rows(range(100)).push(1)
    monkeypatch.setenv("VARDEN_TLS", str(folders / "ours"))
    with varden.connect(secure_cluster.target) as client:
        assert client.find("t").rows(range(100)).pull().sum() == 100


@pytest.mark.parametrize(
    ("folder", "words"),
    [("", "requires TLS"), ("theirs", "another authority"), ("trusting", "refuses the TLS cert")],
)
def test_a_stranger_is_refused(secure_cluster, folders, folder, words):
    with pytest.raises(varden.UnauthenticatedError, match=words):
        secure_cluster.connect(tls=folder and folders / folder)


def test_a_plaintext_server_is_refused(shared_cluster, folders):
    with pytest.raises(varden.UnauthenticatedError, match="does not use TLS"):
        shared_cluster.connect(tls=folders / "ours")


def issue(folder, authority, names):
    folder.mkdir()
    shutil.copy(authority / "ca.pem", folder)
    output_of(
        *"openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(),
        *("-subj", "/CN=test", "-addext", f"subjectAltName={names}"),
        *("-CA", authority / "ca.pem", "-CAkey", authority / "ca-key.pem"),
        *("-keyout", folder / "key.pem", "-out", folder / "cert.pem"),
    )
    return folder


def test_without_the_cluster_name_the_dialled_host_is_checked(secure_cluster, folders, tmp_path):
    by_address = issue(tmp_path / "own", folders / "ours", "IP:127.0.0.1,DNS:varden.test")
    with varden.local_cluster(tls=by_address) as cluster:
        with cluster.connect() as client:
            assert client.variable("w", value=3).pull() == 3
        with pytest.raises(varden.UnauthenticatedError, match="not valid for 'varden'"):
            cluster.connect(tls=folders / "ours")
    with pytest.raises(varden.UnauthenticatedError, match="not valid for '127.0.0.1'"):
        secure_cluster.connect(tls=by_address)


@pytest.mark.parametrize("file", ["ca.pem", "cert.pem", "key.pem"])
def test_a_bad_or_missing_file_is_named(secure_cluster, folders, tmp_path, file):
    folder = shutil.copytree(folders / "ours", tmp_path / "copy")
    for spoil in lambda path: path.write_text("text"), lambda path: path.unlink():
        spoil(folder / file)
        with pytest.raises(varden.InvalidArgumentError, match=file):
            secure_cluster.connect(tls=folder)
