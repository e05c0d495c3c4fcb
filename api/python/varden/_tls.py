"""Mutual TLS from a folder of PEM files, and why a peer will not have it.

gRPC reports a failed handshake as it does a dead peer, so the cause is found with the ssl module.
"""

from __future__ import annotations

import base64
import os
import re
import socket
import ssl
from pathlib import Path

import grpc

from ._errors import InvalidArgumentError, UnauthenticatedError

_CLUSTER_NAME = "varden"
# In DER: the identifier of subjectAltName, and then a dNSName of six characters.
_HAS_CLUSTER_NAME = re.compile(rb"\x06\x03\x55\x1d\x11.*\x82\x06(?i:varden)", re.DOTALL)
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_PROBE_SECONDS = 1.0
_UNKNOWN_AUTHORITY = {7, 18, 19, 20}  # OpenSSL's X509_V_ERR numbers.

Endpoint = tuple[str, int]


def _context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    return context


class Tls:
    """The files of a folder, read once."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.authority, key, self.certificate = paths = [
            Path(folder, name) for name in ("ca.pem", "key.pem", "cert.pem")
        ]
        self.context = _context()
        suspect = f"{self.authority} holds no certificate"
        try:
            contents = [path.read_bytes() for path in paths]
            self.context.load_verify_locations(self.authority)
            suspect = f"{self.certificate} and {key} are not a certificate and its unlocked key"
            self.context.load_cert_chain(self.certificate, key, password="")
        except ssl.SSLError as error:
            raise InvalidArgumentError(f"Cannot set up TLS: {suspect} ({error})") from None
        except OSError as error:
            raise InvalidArgumentError(f"Cannot set up TLS: {error}") from None
        self.credentials = grpc.ssl_channel_credentials(*contents)
        own = contents[2].partition(b"CERTIFICATE-----")[2].partition(b"-----")[0]
        self._has_cluster_name = bool(_HAS_CLUSTER_NAME.search(base64.b64decode(own)))

    def name_of(self, host: str) -> str:
        """What the certificate of the task at `host` must be for."""
        return _CLUSTER_NAME if self._has_cluster_name else host


def _speaks_plaintext(endpoint: Endpoint) -> bool:
    try:
        with socket.create_connection(endpoint, _PROBE_SECONDS) as connection:
            connection.sendall(_HTTP2_GREETING)
            return connection.recv(4)[::3] == b"\0\4"  # A short SETTINGS frame.
    except OSError:
        return False


def _shake_hands(context: ssl.SSLContext, endpoint: Endpoint, name: str) -> bool:
    """Whether the peer hangs up on our certificate. Raises if there is no handshake to judge."""
    with (
        socket.create_connection(endpoint, _PROBE_SECONDS) as plain,
        context.wrap_socket(plain, server_hostname=name) as connection,
    ):
        try:
            return not connection.recv(1)  # In TLS 1.3 the server judges us only now.
        except OSError as error:
            return not isinstance(error, socket.timeout)


def _disagreement(tls: Tls | None, endpoint: Endpoint) -> str | None:
    name = tls.name_of(endpoint[0]) if tls else endpoint[0]
    context = tls.context if tls else _context()
    try:
        # A peer that is stopping hangs up in the same way, but not twice.
        if all(_shake_hands(context, endpoint, name) for _ in range(2)) and tls:
            return (
                f"refuses the TLS certificate {tls.certificate}, which must be from its authority, "
                "in date, and for client authentication"
            )
    except ssl.SSLCertVerificationError as flaw:
        if not tls:
            return "requires TLS, and this side has no certificate: give tls=, or set VARDEN_TLS"
        if flaw.verify_code in _UNKNOWN_AUTHORITY:
            return f"has a TLS certificate that is from another authority than {tls.authority}"
        return f"has a TLS certificate that is refused: {flaw.verify_message}"
    except UnicodeError:
        raise InvalidArgumentError(f"'{endpoint[0]}' is not a host name") from None
    except OSError:
        if tls and _speaks_plaintext(endpoint):
            return "does not use TLS, and this side does"
    return None


def check_agreement(tls: Tls | None, endpoint: Endpoint, who: str) -> None:
    """Raises if TLS is why the peer cannot be reached."""
    if disagreement := _disagreement(tls, endpoint):
        raise UnauthenticatedError(f"Cannot connect: {who} {disagreement}")
