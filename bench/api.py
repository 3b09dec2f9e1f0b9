"""Calls an HTTP API on loopback, as `guest`."""

import base64
import contextlib
import json
import os
import urllib.request
from collections.abc import Iterator

from client import Address
from figures import PATIENCE

HEADERS = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(), "Content-Type": "application/json"}
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str, method: str = "GET", body: object = None) -> bytes:
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), HEADERS, method=method)
    with WITHOUT_PROXY.open(request, timeout=PATIENCE) as answer:
        return bytes(answer.read())


def management_url(port: int) -> str:
    """Of the node that scripts/rabbitmq started on this AMQP port."""
    return f"http://127.0.0.1:{port + 10000}"


@contextlib.contextmanager
def vhost_on_rabbitmq(port: int) -> Iterator[Address]:
    api, vhost = f"{management_url(port)}/api", f"bench-{os.getpid()}"
    fetch(f"{api}/vhosts/{vhost}", "PUT", {})
    try:
        fetch(f"{api}/permissions/{vhost}/guest", "PUT", dict.fromkeys(("configure", "write", "read"), ".*"))
        yield Address(port, vhost)
    finally:
        fetch(f"{api}/vhosts/{vhost}", "DELETE")
