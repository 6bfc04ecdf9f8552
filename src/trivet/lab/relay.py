"""Carries connections from the host's loopback to the Kubernetes API, byte for byte, so TLS is end to end."""

import asyncio
from contextlib import suppress

from trivet.lab.router import Router

_CONNECT_SECONDS = 4


async def relay(router: Router, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    api = router.site.api
    try:
        for address in router.resolve(api.server) or ():
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    api_reader, api_writer = await asyncio.open_connection(str(address), api.port)
            except OSError:
                continue
            await asyncio.gather(_pump(reader, api_writer), _pump(api_reader, writer))
            return
    finally:
        writer.close()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
