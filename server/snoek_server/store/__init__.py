"""Where tickets and the state of sequences are kept: in this process, or where replicas meet."""

from snoek_server.extras import needs_extra
from snoek_server.settings import Settings
from snoek_server.store.interface import ENTRY_BYTES, Budget, InDoubt, Store, Transaction
from snoek_server.store.memory import MemoryStore

__all__ = ["ENTRY_BYTES", "Budget", "InDoubt", "MemoryStore", "Store", "Transaction", "open_store"]


def open_store(settings: Settings) -> Store:
    if not settings.store:
        return MemoryStore()
    with needs_extra("redis", "--store"):
        from snoek_server.store.shared import SharedStore
    return SharedStore(settings.store, settings.takeover_seconds)
