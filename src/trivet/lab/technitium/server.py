"""One server: its timers, its API's front door, and its sockets."""

import asyncio
import contextlib
import inspect
import json
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Mapping
from pathlib import Path
from time import time
from typing import Any
from urllib.parse import parse_qsl

from trivet.lab.http import Request, Response, serve
from trivet.lab.technitium import records_api, replication, settings_api, users_api, zones_api
from trivet.lab.technitium.answering import Answerer
from trivet.lab.technitium.form import Form, Json, RefusalError
from trivet.lab.technitium.store import Store
from trivet.lab.technitium.zone import FOLLOWERS, Zone

_CALLS = {**users_api.CALLS, **zones_api.CALLS, **records_api.CALLS, **settings_api.CALLS}
_SAVE_DELAY = 5


class Server:
    url = ""

    def __init__(self, folder: Path, environment: Mapping[str, str], dns_port: int = 53, pace: float = 1) -> None:
        """`dns_port` stands for 53 on other servers too. Every timer is multiplied by `pace`."""
        self.store: Store = Store.opened(folder, environment)
        self.version = environment.get("LAB_IMAGE_TAG", "14.3.0").removesuffix(".0")
        self.dns_port, self.pace = dns_port, pace
        self.follower, self.answerer = replication.Follower(self), Answerer(self)
        self.bad_logins: list[float] = []
        self.seen_labels: dict[str, set[str]] = {}
        self._folder = folder
        self._tasks: set[asyncio.Task[None]] = set()
        self._timers: dict[Hashable, asyncio.TimerHandle] = {}

    async def handle(self, request: Request) -> Response:
        if not request.path.startswith("/api/"):
            return Response(404)
        path, form = request.path.removeprefix("/api/"), _form_of(request)
        answer: Json = {"server": self.store.name, "status": "ok"}
        try:
            if path in users_api.WITHOUT_TOKEN:
                answer |= users_api.WITHOUT_TOKEN[path](self, form)
            elif (form["token"] if self.version < "15" else form.get("token")) not in self.store.sessions:
                answer |= {"status": "invalid-token", "errorMessage": "Invalid token or session expired."}
            elif path not in _CALLS:
                return Response(404)
            else:
                users_api.require_right(self, path, form)
                result = _CALLS[path](self, form)
                result = await result if inspect.isawaitable(result) else result
                if isinstance(result, str):
                    return Response(body=result.encode(), content_type="text/plain")
                answer["response"] = result or {}
        except RefusalError as error:
            answer |= {"status": "error", "errorMessage": str(error)}
        if not path.endswith(("/get", "/list")):
            self.save_soon()
        return Response.json(answer)

    def edited(self, zone: Zone) -> None:
        zone.serial, zone.modified = zone.serial + 1, time()
        self.announce(zone)

    def announce(self, zone: Zone) -> None:
        self.later(("notify", zone.name), replication.DELAY, lambda: replication.notify(self, zone))

    def save_soon(self) -> None:
        """What was changed just before a SIGKILL is lost."""

        async def save() -> None:
            self.store.save(self._folder)

        self.later("save", _SAVE_DELAY, save)

    def later(
        self, key: Hashable, seconds: float, act: Callable[[], Coroutine[Any, Any, None]], *, replacing: bool = False
    ) -> None:
        """One timer for each key."""

        def fire() -> None:
            del self._timers[key]
            self.spawn(act())

        if replacing and key in self._timers:
            self._timers.pop(key).cancel()
        if key not in self._timers:
            self._timers[key] = asyncio.get_running_loop().call_later(seconds * self.pace, fire)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        while self._timers or self._tasks:
            while self._timers:
                self._timers.popitem()[1].cancel()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await asyncio.sleep(0)
        self.store.save(self._folder)


@contextlib.asynccontextmanager
async def running(
    folder: Path,
    *,
    address: str,
    environment: Mapping[str, str],
    api_port: int = 5380,
    dns_port: int = 53,
    pace: float = 1,
) -> AsyncIterator[Server]:
    """The address `::` is every address, of both families."""
    async with contextlib.AsyncExitStack() as stack:
        tcp = stack.enter_context(_bound(address, dns_port, socket.SOCK_STREAM))
        dns_port = tcp.getsockname()[1]
        udp = stack.enter_context(_bound(address, dns_port, socket.SOCK_DGRAM))
        server = Server(folder, environment, dns_port, pace)
        stack.push_async_callback(server.aclose)
        stack.callback((await asyncio.start_server(server.answerer.accept, sock=tcp)).close)
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: server.answerer, sock=udp)
        stack.callback(transport.close)
        api = serve(server.handle, sock=_bound(address, api_port, socket.SOCK_STREAM))
        server.url = f"http://{address}:{await stack.enter_async_context(api)}"
        server.spawn(server.answerer.fetch_block_lists())
        for zone in server.store.zones.values():
            if zone.type in FOLLOWERS:
                server.follower.refresh(zone, replication.DELAY)
            else:
                server.announce(zone)
        yield server


def _bound(address: str, port: int, kind: socket.SocketKind) -> socket.socket:
    bound = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind)
    if kind == socket.SOCK_STREAM:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    bound.bind((address, port))
    return bound


def _form_of(request: Request) -> Form:
    kind, body = request.headers.get("content-type", ""), request.body.decode()
    form = Form(parse_qsl(body if kind.startswith("application/x-www-form") else "", keep_blank_values=True))
    if kind.startswith("application/json") and request.path == "/api/settings/set":
        form |= settings_api.as_form(json.loads(body))
    return Form(form | dict(parse_qsl(request.query, keep_blank_values=True)))
