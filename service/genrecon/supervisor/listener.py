"""The API's socket, and the rule that other hosts are served only with keys."""

import ipaddress
import re
import socket

from genrecon.schema.base import InputError


def read_keys(given: list[str] | None) -> list[str]:
    keys = [key for entry in given or [] for key in re.split(r"[,\s]+", entry) if key]
    if not all(key.isascii() and key.isprintable() for key in keys):
        raise InputError("--api-key: a key must be printable ASCII to travel in a header")
    return keys


def listen(host: str, port: int, may_expose: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )[0]
        if not may_expose and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"--host {host} would let anyone who can reach it use the service; "
                "set --api-key (or GENRECON_API_KEYS), or pass --allow-open if that is what you want"
            )
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot listen on {host}:{port}: {error}; choose another --host or --port"
        ) from None


def url_of(listener: socket.socket) -> str:
    """Where this host reaches it."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
