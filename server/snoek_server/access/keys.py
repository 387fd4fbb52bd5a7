"""The keys, and what each allows. Both transports ask here."""

import hashlib
import re
from collections.abc import Iterable
from enum import Enum, auto

from snoek_proto import PermissionDenied, Unauthenticated
from snoek_server.access.caller import Caller
from snoek_server.settings import InvalidSettings

HOW_TO_SEND = "Send it as 'Authorization: Bearer KEY'."

_ANYONE, _STRANGER = Caller(), Caller(stranger=True)


class Need(Enum):
    NOTHING = auto()
    KEY = auto()
    ADMIN_KEY = auto()


class Keys:
    """It looks keys up by their hashes, so that the time taken says nothing of a key."""

    def __init__(self, api: Iterable[str] = (), admin: Iterable[str] = ()) -> None:
        api, admin = _listed(api, "--api-key"), _listed(admin, "--admin-key")
        if api & admin:
            raise InvalidSettings("--admin-key needs to differ from every --api-key.")
        self.required = bool(api)
        self._admins = {*map(_hash, admin)}
        self._callers = {_hash(key): Caller(_owner(key)) for key in api | admin}

    def admit(self, authorization: str, need: Need) -> Caller:
        """Who sent this header, unless they lack what is needed."""
        scheme, _, key = authorization.strip().partition(" ")
        known = self._callers.get(
            hashed := _hash(key.strip() if scheme.lower() == "bearer" else "")
        )
        if need is Need.ADMIN_KEY and hashed not in self._admins:
            if not self._admins and (known or not self.required):
                raise PermissionDenied(
                    "Loading and unloading are off. Start the server with --admin-key."
                )
            if known:
                raise PermissionDenied("This needs the admin key, got an API key.")
            raise _refusal("the admin key", authorization)
        if not self.required:
            return _ANYONE
        if known is None and need is not Need.NOTHING:
            raise _refusal("an API key", authorization)
        return known or _STRANGER


def _listed(values: Iterable[str], option: str) -> set[str]:
    keys = set()
    for value in values:
        if not (found := re.findall(r"[^\s,\ufeff]+", value)):
            raise InvalidSettings(f"{option} is empty.")
        keys.update(found)
    if not all(key.isascii() and key.isprintable() for key in keys):
        raise InvalidSettings(f"{option} may hold only printable ASCII, since it is a header.")
    return keys


def _hash(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _owner(key: str) -> str:
    """Logs and the store hold this, so guessing a key from it should be slow."""
    return hashlib.scrypt(key.encode(), salt=b"snoek owner", n=2**12, r=8, p=1, dklen=16).hex()


def _refusal(needed: str, authorization: str) -> Unauthenticated:
    got = "one that is not valid" if authorization else "none"
    return Unauthenticated(f"This needs {needed}, got {got}. {HOW_TO_SEND}")
