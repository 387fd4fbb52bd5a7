"""One certificate for both ports, and the authority that callers' certificates must come from."""

import codecs
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from snoek_server.settings import InvalidSettings, Settings


@dataclass(frozen=True)
class Tls:
    http: ssl.SSLContext
    grpc: grpc.ServerCredentials
    mutual: bool


def read_tls(settings: Settings) -> Tls | None:
    chain, authority = settings.tls_cert, settings.tls_client_ca
    if chain is None:
        if settings.tls_key or authority:
            raise InvalidSettings("--tls-key and --tls-client-ca need --tls-cert.")
        return None
    key = settings.tls_key or chain
    pair = _read(key), _read(chain)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with _needing("--tls-cert needs a PEM certificate, and --tls-key its PEM key"):
        context.load_cert_chain(chain, key, password=_refuse_password)
    if authority:
        context.verify_mode = ssl.CERT_REQUIRED
        with _needing("--tls-client-ca needs PEM certificates"):
            context.load_verify_locations(authority)
    roots = _read(authority) if authority else None
    return Tls(context, grpc.ssl_server_credentials([pair], roots, bool(roots)), bool(roots))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise InvalidSettings(f"Cannot read {path}: {error.strerror}.") from None


def _refuse_password() -> str:
    raise InvalidSettings("--tls-key needs a key that is not encrypted.")


@contextmanager
def _needing(needed: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError as error:
        reason = (error.reason or "unreadable").lower().replace("_", " ")
        raise InvalidSettings(f"{needed}: {reason}.") from None
