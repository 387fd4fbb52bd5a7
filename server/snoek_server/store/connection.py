"""A client for the URL of --store, which may hold a password and so is never shown."""

from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from snoek_server.settings import InvalidSettings

_CONNECTIONS = 32
_PATIENCE_SECONDS = 5


def client_for(url: str) -> Redis:
    try:
        parts = urlsplit(url := url.strip())
        # An unescaped / ? or # in a password makes its start a host's name, which errors quote.
        if "@" in parts.path + parts.fragment or ("@" in parts.query and "=" not in parts.query):
            raise ValueError
        if parts.scheme != "unix":
            int(parts.path.strip("/") or 0)  # or the client would quietly use database 0
        pool = BlockingConnectionPool.from_url(
            parts.scheme.replace("valkey", "redis") + url[len(parts.scheme) :],  # in lower case
            max_connections=_CONNECTIONS,
            timeout=_PATIENCE_SECONDS,
            socket_timeout=_PATIENCE_SECONDS,
            socket_connect_timeout=_PATIENCE_SECONDS,
            retry=Retry(NoBackoff(), 0),  # a write that is sent twice would conflict with itself
            protocol=2,
        )
        pool.make_connection()  # type: ignore[no-untyped-call]  # refuses an unknown option
    except (TypeError, ValueError):
        raise InvalidSettings(
            "--store needs a URL such as redis://HOST:6379/0, rediss://USER:PASSWORD@HOST or "
            "unix:///PATH, with only the options of redis-py. Percent-encode the password."
        ) from None
    return Redis.from_pool(pool)
