"""Wipe etcd on k0s controllers, and restore a snapshot on one of them."""

import asyncio
import gzip
import io
import tarfile
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from trivet.backends.k0s import etcd, service, tokens
from trivet.backends.k0s.binary import K0S
from trivet.backends.k0s.distribution import K0sDistribution
from trivet.backends.ssh.script import put_file
from trivet.spec import Node
from trivet.spec.yamlio import dump

_CHUNK = 1 << 18
# The service is also disabled. Otherwise, after a reboot, failed joins would put it into back-off before it may join.
_STOP = "if [ -e /etc/systemd/system/k0scontroller.service ]; then systemctl disable --now k0scontroller; fi"


class K0sRestore:
    def __init__(self, k0s: K0sDistribution) -> None:
        self._k0s = k0s

    async def copy_database(self, address: str, path: Path) -> None:
        async with self._k0s.shells.process(address, f"cat {etcd.DATA}/member/snap/db") as process:
            with path.open("wb") as file:
                while chunk := await process.stdout.read(_CHUNK):
                    file.write(chunk)

    def wipe_reboots(self, node: Node | None) -> bool:
        """Pods keep running when k0s stops, so a node that runs pods must reboot."""
        return node is None or node.has_kubelet

    def wipe_loses_volumes(self, node: Node | None) -> bool:
        return False

    async def wipe(self, node: Node | None, address: str) -> None:
        reboot = ["systemctl reboot"] if self.wipe_reboots(node) else []
        await self._k0s.shells.change(
            address, _STOP, self._write_invalid_token(), f"rm -rf {etcd.DATA}", "sync", *reboot
        )

    async def recover(self, node: Node, address: str, snapshot: Path) -> None:
        """The archive is made for this controller, since k0s takes the member's address from the config in it."""
        shells, setup = self._k0s.shells, self._k0s.wanted(node)
        empty = f"if {service.HAS_ETCD_DATA}; then echo 'it has etcd data' >&2; exit 1; fi"
        await shells.change(address, empty, _STOP, f"rm -rf {etcd.DATA}")
        # k0s unpacks the archive into a temporary folder, and /tmp may be in memory, as it is on CoreOS.
        async with shells.process(address, f"env TMPDIR=/var/tmp {K0S} restore - --config-out=-") as process:

            async def send(chunk: bytes) -> None:
                process.stdin.write(chunk)
                await process.stdin.drain()

            await send_archive(dump(setup.config).encode(), snapshot, send)
            process.stdin.write_eof()
            await process.stdout.read()
        await shells.change(
            address, self._write_invalid_token(), *service.install_script(node, setup), service.restart_command(node)
        )

    def _write_invalid_token(self) -> str:
        """A controller with neither a token nor etcd data would bootstrap a new cluster. This command prevents that."""
        return put_file(service.TOKEN, tokens.make_dummy(self._k0s.kubernetes_authority().certificate))


async def send_archive(config: bytes, snapshot: Path, send: Callable[[bytes], Coroutine[None, None, None]]) -> None:
    """Stream an archive like that of `k0s backup`, without the PKI, which the controller gets from the secrets file.

    The snapshot holds every Secret and may be large, so the archive is neither written to disk nor held in memory.
    """
    loop = asyncio.get_running_loop()

    class Sender(io.BytesIO):
        has_failed = False  # gzip still writes as it closes, and a second failure there would print a traceback

        def write(self, data: Any) -> int:
            if not self.has_failed:
                sending = asyncio.run_coroutine_threadsafe(send(bytes(data)), loop)
                self.has_failed = sending.exception() is not None
                sending.result()
            return len(data)

    def entry(name: str, size: int) -> tarfile.TarInfo:
        info = tarfile.TarInfo(name)
        info.size, info.mode = size, 0o600
        return info

    def write() -> None:
        with (
            snapshot.open("rb") as file,
            gzip.GzipFile(fileobj=Sender(), mode="wb", compresslevel=1) as compressed,
            tarfile.open(fileobj=compressed, mode="w|", bufsize=_CHUNK, format=tarfile.GNU_FORMAT) as archive,
        ):
            archive.addfile(entry("k0s.yaml", len(config)), io.BytesIO(config))
            archive.addfile(entry("etcd-snapshot.db", snapshot.stat().st_size), file)

    await asyncio.to_thread(write)
