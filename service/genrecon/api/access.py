"""Who may call: bearer keys, and a guard that keeps other websites away from a keyless server."""

import hashlib
import hmac
import ipaddress
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from genrecon.api.problems import Trouble

KEYLESS = "local"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Keys:
    def __init__(self, keys: Sequence[str]) -> None:
        self._digests = [hashlib.sha256(key.encode()).hexdigest() for key in keys]

    def owner(self, key: str | None) -> str:
        """The name under which this key's jobs are stored. Redis never sees the key itself."""
        if not self._digests:
            return KEYLESS
        # Digests have one length, and all are compared, so the time taken tells nothing.
        digest = hashlib.sha256((key or "").encode()).hexdigest()
        if not sum(hmac.compare_digest(digest, known) for known in self._digests):
            detail = "Authorization: send `Bearer KEY`, with a key that the operator gave you"
            raise Trouble(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})
        return digest[:32]


class SameSiteOnly:
    """Refuses what a browser sends on behalf of another site.

    With `local`, also any host name but loopback's: a site can point its own name at 127.0.0.1.
    """

    def __init__(self, app: ASGIApp, local: bool) -> None:
        self._app, self._local = app, local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        detail = self._objection(scope) if scope["type"] == "http" else None
        await (Trouble(403, "cross_site", detail).response() if detail else self._app)(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "localhost")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self._local and not is_loopback(name):
            return "Host: without API keys this server answers only as localhost; start it with --api-key"
        link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not link
        if foreign or headers.get("origin", f"://{host}").partition("://")[2] != host:
            return "Origin: without API keys this server takes no requests from other websites"
        return None
