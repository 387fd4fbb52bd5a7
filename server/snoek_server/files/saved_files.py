"""Files as people save them: in any Unicode encoding, under names that they typed from memory."""

import json
import os
import time
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from snoek_server.settings import InvalidSettings

_SETTLED_NS = 2 * 10**9  # within which a folder may change again, and keep its time


def read_text(path: Path) -> str:
    """Its lines end with a line feed."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise InvalidSettings(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise InvalidSettings(f"Cannot read {path}: {error}. Save it as UTF-8.") from None


def composed(name: str) -> str:
    """macOS saves an accent apart from its letter, and keyboards type them as one."""
    return unicodedata.normalize("NFC", name)


def as_saved(folder: Path, name: str) -> Path:
    """The file of that name, or else one that differs in letter case or the form of its accents."""
    if not os.path.lexists(path := folder / name):
        with suppress(OSError):
            changed = folder.stat().st_mtime_ns
            listing = _listing if time.time_ns() - changed > _SETTLED_NS else _listing.__wrapped__
            return folder / listing(folder, changed).get(composed(name).casefold(), name)
    return path


@lru_cache(16)  # or a folder of many models would be listed for each of them
def _listing(folder: Path, _changed: int) -> Mapping[str, str]:
    return {composed(name).casefold(): name for name in sorted(os.listdir(folder))}  # noqa: PTH208 (quicker)
