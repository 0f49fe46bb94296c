"""Who the viewer lets in. Every socket here is one that the test opened on 127.0.0.1."""

import errno
import http.client
import socket
from unittest.mock import patch

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from splatapp.core.errors import InputError
from splatapp.viewer.server import access
from splatapp.viewer.server.web import WebServer


def started(port, warn):
    server = WebServer(access.DEFAULT_HOST, port, lambda connection: connection.send("hello"), warn)
    server.port = int(server.url.rpartition(":")[2])
    server.start()
    return server


@pytest.fixture(scope="module")
def server():
    server = started(0, pytest.fail)
    yield server
    server.stop()


def get(server, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.headers, response.read()


def websocket(server, host, origin):
    """`host` only fills in the header."""
    link = socket.create_connection(("127.0.0.1", server.port))
    return connect(f"ws://{host}/", sock=link, origin=origin)


def test_the_page_is_served_on_loopback_and_cannot_be_framed(server):
    assert server.url == f"http://127.0.0.1:{server.port}"
    status, headers, body = get(server, "/")
    assert status == 200
    assert b"main.js" in body
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


@pytest.mark.parametrize("host", ["127.0.0.1:9000", "localhost:9000", "[::1]:9000", "LOCALHOST"])
def test_its_own_page_connects_through_a_tunnel_on_any_port(server, host):
    with websocket(server, host, f"http://{host}") as link:
        assert link.recv()


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("127.0.0.1:9000", "https://elsewhere.example"),
        ("127.0.0.1:9000", "http://127.0.0.1:9001"),
        ("127.0.0.1:9000", "null"),
        ("rebound.example:9000", "http://rebound.example:9000"),
        ("localhost.rebound.example", None),
    ],
)
def test_a_foreign_origin_or_name_is_refused(server, host, origin):
    with pytest.raises(InvalidStatus, match="403"):
        websocket(server, host, origin)


@pytest.mark.parametrize("host", ["rebound.example", "", "[", "a@127.0.0.1"])
def test_the_page_is_refused_under_a_foreign_name(server, host):
    assert get(server, "/", Host=host)[0] == 403


@pytest.mark.parametrize(
    "path", ["/index.html", "/../index.html", "/C:/notes.txt", "/%2e%2e/app.py", "/../app.py", "/pages"]
)
def test_no_path_names_a_file(server, path):
    assert get(server, path)[0] == 404


def test_a_link_cannot_point_the_page_at_another_server(server):
    status, headers, _ = get(server, "/?websocket=ws://elsewhere.example")
    assert (status, headers["Location"]) == (302, "./")


def test_a_busy_port_gives_way_to_another_and_nothing_is_printed(server, capsys):
    warnings = []
    second = started(server.port, warnings.append)
    try:
        assert second.url == f"http://127.0.0.1:{second.port}" != server.url
        assert get(second, "/")[0] == 200
    finally:
        second.stop()
    assert warnings == [f"port {server.port} is not free, so the viewer is on port {second.port}."]
    assert capsys.readouterr() == ("", "")


def test_a_wider_host_warns_and_answers_to_the_machines_name():
    assert not access.is_private("0.0.0.0")
    assert access.url_of("0.0.0.0", "0.0.0.0", 80) == f"http://{socket.gethostname()}:80"
    warnings = []
    with (
        patch.object(access, "is_private", return_value=False),
        patch("socket.getfqdn", return_value="gpu.lab.example"),
    ):
        server = started(0, warnings.append)
    try:
        assert [get(server, "/", Host=host)[0] for host in ("gpu.lab.example", "rebound.example")] == [200, 403]
    finally:
        server.stop()
    assert "with no password" in warnings[0]


def test_a_bad_address_is_the_users_error():
    with pytest.raises(InputError, match="--port 70000"):
        access.listen("127.0.0.1", 70_000)
    with pytest.raises(InputError, match="--host"):
        access.listen("", 0)
    refused = OSError(errno.EADDRNOTAVAIL, "not ours")
    with patch("socket.create_server", side_effect=refused), pytest.raises(InputError, match="--host elsewhere"):
        access.listen("elsewhere", 8080)
