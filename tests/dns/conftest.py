"""With TRIVET_TEST_TECHNITIUM set to three API URLs, `servers` are those real ones, and are erased."""

import asyncio
import contextlib
import fcntl
import socket
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.dns import trio


@contextlib.asynccontextmanager
async def real_places():
    urls = [each.strip().rstrip("/") for each in trio.REAL.split(",")]
    assert len(urls) == 3, "TRIVET_TEST_TECHNITIUM takes three URLs, the primary's first"
    with Path(tempfile.gettempdir(), "trivet-test-technitium.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test files may run at once
        yield [(url, socket.getaddrinfo(urlsplit(url).hostname, 53)[0][4][0], 53) for url in urls]


@contextlib.asynccontextmanager
async def played_places(folder):
    from tests.support.technitium import stand_ins

    addresses = {f"dns-{index}": f"127.53.0.{index + 1}" for index in range(3)}
    async with stand_ins(folder, addresses, trio.PASSWORD) as servers:
        yield [(each.url, addresses[name], each.dns_port) for name, each in servers.items()]


@pytest.fixture
async def servers(tmp_path, monkeypatch):
    monkeypatch.setenv("TECHNITIUM_USER", trio.USER)
    monkeypatch.setenv("TECHNITIUM_PASSWORD", trio.PASSWORD)
    if not trio.REAL:
        monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")  # the system's roots take 30 ms to load, for every client
    async with real_places() if trio.REAL else played_places(tmp_path) as places, trio.opened(places) as opened:
        yield opened


@pytest.fixture
def dns(cli, servers):
    """Runs `trivet dns` on the servers. Afterwards their `requests` are those of this run."""

    async def run(*arguments, status=0, among=servers):
        for each in servers:
            each.requests.clear()
        places = ["--primary", among[0].place, *(word for each in among[1:] for word in ("--replica", each.place))]
        return await asyncio.to_thread(cli, "dns", *arguments, *places, status=status)

    return run
