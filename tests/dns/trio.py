"""Three Technitium servers, real or stand-ins, reached only as anyone would: by their API and by `dig`."""

import asyncio
import contextlib
import os
import time
from urllib.parse import parse_qsl

import httpx2

from trivet.lab.http import DropConnectionError, Response, serve

REAL = os.environ.get("TRIVET_TEST_TECHNITIUM")
USER = os.environ.get("TECHNITIUM_USER", "admin") if REAL else "admin"
PASSWORD = os.environ.get("TECHNITIUM_PASSWORD", "admin") if REAL else "first password"

_OF_TESTS = (".test", ".invalid", ".2.0.192.in-addr.arpa")
_READS = ("/list", "/get", "/export", "/login", "/logout")
_DEFAULTS = {
    **dict.fromkeys(("tsigKeys", "blockListUrls", "notifyAllowedNetworks", "qpmLimitBypassList"), "false"),
    **{"zoneTransferAllowedNetworks": "false", "enableBlocking": "true", "blockingType": "NxDomain"},
}


async def eventually(what, probe, seconds=60):
    deadline = time.monotonic() + seconds
    while not await probe():
        assert time.monotonic() < deadline, f"{what}: not within {seconds} s"
        await asyncio.sleep(0.25 if REAL else 0.02)


class Server:
    """The product gets `place`, which leads through a tap that notes each request, and can play dead."""

    def __init__(self, http, url, address, dns_port):
        self.url, self.address, self.place = url, address, ""
        self.requests = []
        self.is_down = lambda path, form: False
        self._http, self._dns_port, self._token = http, dns_port, ""

    @contextlib.asynccontextmanager
    async def opened(self):
        self._token = (await self.call("user/login", user=USER, **{"pass": PASSWORD}))["token"]
        try:
            async with serve(self._tap) as port:
                self.name = f"127.0.0.1:{port}"
                self.place = f"http://{self.name}={self.address}"
                yield self
        finally:
            await self.call("user/logout")

    async def _tap(self, request):
        assert (request.method, request.query) == ("POST", "")
        form = dict(parse_qsl(request.body.decode(), keep_blank_values=True))
        if self.is_down(request.path, form):
            raise DropConnectionError
        self.requests.append((request.path.removeprefix("/api/"), form))
        reply = await self._http.post(self.url + request.path, data=form)
        return Response(reply.status_code, reply.content, reply.headers["content-type"])

    @property
    def writes(self):
        return [path for path, _ in self.requests if not path.endswith(_READS)]

    async def call(self, path, **form):
        reply = await self._http.post(f"{self.url}/api/{path}", data={"token": self._token, **form})
        if reply.headers["content-type"].startswith("text/plain"):
            return reply.text
        assert reply.json()["status"] == "ok", reply.text
        return reply.json().get("response", reply.json())

    async def zones(self):
        return {each["name"]: each for each in (await self.call("zones/list"))["zones"] if not each.get("internal")}

    async def serials(self):
        return {name: each["soaSerial"] for name, each in (await self.zones()).items() if not name.endswith(".invalid")}

    async def create(self, zone, www=None, **form):
        await self.call("zones/create", zone=zone, **{"type": "Primary", **form})
        if www:
            await self.add(f"www.{zone}", www)

    async def add(self, name, address):
        await self.call("zones/records/add", domain=name, type="A", ipAddress=address)

    async def dig(self, *question):
        """Never recursive, so that no server asks the world."""
        words = [f"@{self.address}", "-p", str(self._dns_port), "+norecurse", "+short", *question]
        process = await asyncio.create_subprocess_exec("dig", *words, stdout=asyncio.subprocess.PIPE)
        return (await process.communicate())[0].decode().strip()

    async def serves(self, name, address):
        async def does():
            return await self.dig(name) == address

        await eventually(f"{self.address} to answer {address or 'nothing'} for {name}", does)

    async def wipe(self):
        """As after the loss of its volume. Catalogs go first, so that nothing is told to a replica."""
        zones = await self.zones()
        if others := [name for name in zones if not f".{name}".endswith(_OF_TESTS)]:
            raise RuntimeError(f"{self.url} holds {others[0]}: these tests erase their servers, and need empty ones")
        for name in (name for name, each in zones.items() if each["type"].endswith("Catalog")):
            await self.call("zones/delete", zone=name)
        for name in await self.zones():
            await self.call("zones/delete", zone=name)
        for kind in ("allowed", "blocked"):
            await self.call(f"{kind}/flush")
        await self.call("settings/set", **_DEFAULTS)


@contextlib.asynccontextmanager
async def opened(places):
    """Each place is a URL, an address and the port of DNS. All are wiped first."""
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(httpx2.AsyncClient(trust_env=False, timeout=60))
        servers = [await stack.enter_async_context(Server(http, *each).opened()) for each in places]
        for each in reversed(servers):
            await each.wipe()
        yield servers
