"""Who may talk to the viewer: the socket that it listens on, and the requests that it answers."""

import errno
import ipaddress
import socket
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from splatapp.core.errors import InputError

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8080
_PORTS_TRIED, _LAST_PORT = 20, 65535
_TAKEN = (errno.EADDRINUSE, errno.EACCES)  # Windows gives EACCES for ports that it has reserved.


def listen(host: str, port: int) -> socket.socket:
    """A socket that listens on `port` or the next free one. Port 0 leaves the choice to the system."""
    if not 0 <= port <= _LAST_PORT:
        raise InputError(f"--port {port}: a port is a number from 0 to {_LAST_PORT}.")
    if not host:  # The system would take an empty host to mean every address.
        raise InputError("--host is empty. Give one of this machine's addresses, or leave it out.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for attempt in [*range(port, min(port + _PORTS_TRIED, _LAST_PORT + 1)), 0]:
        try:
            return socket.create_server((host, attempt), family=family)
        except (OSError, TypeError) as error:  # A name that cannot be encoded raises TypeError.
            if attempt == 0 or getattr(error, "errno", None) not in _TAKEN:
                break
    raise InputError(f"--host {host}: cannot listen there. Give one of this machine's addresses, or leave it out.")


def is_private(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def own_names(host: str, address: str) -> frozenset[str]:
    """The names by which a browser may ask for a viewer that listens on `address`."""
    names = {"localhost", host}
    if not is_private(address):
        names |= {socket.gethostname(), f"{socket.gethostname()}.local", socket.getfqdn()}
    return frozenset(name.lower() for name in names)


def url_of(host: str, address: str, port: int) -> str:
    name = socket.gethostname() if ipaddress.ip_address(address).is_unspecified else host
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"


def refusal(hosts: list[str], origins: list[str], names: Collection[str]) -> str | None:
    """Why a request with these Host and Origin headers is refused, or None.

    Any site can point a name of its own at this machine, and then its Origin matches its Host. So the Host must be an
    address or a name of ours. Any port is accepted, since an SSH tunnel's local port may differ from ours.
    """
    if len(hosts) != 1 or not _is_ours(hosts[0], names):
        return "The viewer does not answer to that name. Use the address that it printed, or an SSH tunnel."
    own = [f"{scheme}://{hosts[0].lower()}" for scheme in ("http", "https")]
    if any(origin.lower() not in own for origin in origins):
        return "The viewer answers only its own page."
    return None


def _is_ours(host: str, names: Collection[str]) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return "@" not in host and (name in names or ipaddress.ip_address(name) is not None)
    return False
