"""A small HTTP/1.1 server for the stand-ins. Unlike the usual ones, it lets a reply choose its reason phrase."""

import asyncio
import json
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http.client import responses

import h11

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    """Still percent-encoded."""
    query: str
    headers: dict[str, str] = field(repr=False)
    """Names are in lower case."""
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    reason: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    close: bool = False

    @classmethod
    def json(cls, value: object, status: int = 200) -> "Response":
        return cls(status, json.dumps(value).encode(), "application/json")


class DropConnectionError(Exception):
    """Raised by a handler to close the connection without a reply."""


Handler = Callable[[Request], Awaitable[Response]]


@asynccontextmanager
async def serve(
    handler: Handler,
    address: str = "127.0.0.1",
    port: int = 0,
    *,
    tls: ssl.SSLContext | None = None,
    idle_timeout: float = 60,
    sock: socket.socket | None = None,
) -> AsyncIterator[int]:
    """Serve until the block ends, and yield the port. A bound `sock` takes the place of address and port."""
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_converse(handler, reader, writer, idle_timeout))
        connections.add(task)
        task.add_done_callback(connections.discard)

    if sock is None:
        server = await asyncio.start_server(accept, address, port, ssl=tls)
    else:
        server = await asyncio.start_server(accept, sock=sock, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _converse(
    handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, idle_timeout: float
) -> None:
    connection = h11.Connection(h11.SERVER)
    try:
        with suppress(OSError, DropConnectionError):
            try:
                while request := await _receive(connection, reader, writer, idle_timeout):
                    await _send(connection, writer, await _answer(handler, request), request.method)
                    if connection.our_state is not h11.DONE:
                        break
                    connection.start_next_cycle()
            except h11.RemoteProtocolError as error:
                await _send(connection, writer, Response(error.error_status_hint, close=True), "GET")
            writer.close()
            async with asyncio.timeout(idle_timeout):
                await writer.wait_closed()
    finally:
        writer.transport.abort()


async def _answer(handler: Handler, request: Request) -> Response:
    try:
        return await handler(request)
    except DropConnectionError:
        raise
    except Exception:
        logger.exception("the stand-in failed on %s %s", request.method, request.path)
        return Response(500, reason="the stand-in failed; see its log", close=True)


async def _receive(
    connection: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, idle_timeout: float
) -> Request | None:
    head: h11.Request | None = None
    body = bytearray()
    while True:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            if connection.they_are_waiting_for_100_continue:
                writer.write(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
            async with asyncio.timeout(idle_timeout):
                connection.receive_data(await reader.read(65536))
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage) and head:
            path, _, query = head.target.decode().partition("?")
            headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
            return Request(head.method.decode(), path, query, headers, bytes(body))
        else:
            return None


async def _send(connection: h11.Connection, writer: asyncio.StreamWriter, response: Response, method: str) -> None:
    headers = {"Content-Type": response.content_type, "Content-Length": str(len(response.body)), **response.headers}
    if response.close:
        headers["Connection"] = "close"
    reason = (response.reason or responses.get(response.status, "Unknown")).splitlines()[0]
    head = h11.Response(status_code=response.status, headers=list(headers.items()), reason=reason.encode())
    data = h11.Data(b"" if method == "HEAD" else response.body)
    writer.write(connection.send(head) + connection.send(data) + connection.send(h11.EndOfMessage()))
    await writer.drain()
