"""Fedora CoreOS's disk image. Proxmox cannot unpack xz, so it is fetched, checked and unpacked here."""

import asyncio
import hashlib
import json
import lzma
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from trivet import web
from trivet.distribution import LocalImage
from trivet.engine.activity import Activity
from trivet.errors import TrivetError
from trivet.files import write_whole
from trivet.programs.conda import cache_folder

_HOST = "https://builds.coreos.fedoraproject.org"
_CHECK = "check k0s.coreos.stream and k0s.coreos.version"
_PIECE = 2**22


async def _current(stream: str) -> dict[str, Any]:
    return await _json_at(f"{_HOST}/streams/{stream}.json", "architectures", "x86_64", "artifacts", "proxmoxve")


async def _json_at(url: str, *path: str) -> dict[str, Any]:
    try:
        found = json.loads(await web.text_at(url, _CHECK))
        for key in path:
            found = found[key]
    except (ValueError, KeyError, TypeError):
        raise TrivetError(f"{url} lists no image for Proxmox; releases have one from 42.20250705.3.0 on") from None
    return dict(found)


async def latest_version(stream: str) -> str:
    return str((await _current(stream))["release"])


@dataclass
class Release:
    stream: str
    version: str

    def __post_init__(self) -> None:
        self._fetching = asyncio.Lock()

    @property
    def file_name(self) -> str:
        return f"fedora-coreos-{self.version}-proxmoxve.x86_64.qcow2"

    @property
    def url(self) -> str:
        return f"{self._folder}/{self.file_name}.xz"

    @property
    def _folder(self) -> str:
        return f"{_HOST}/prod/streams/{self.stream}/builds/{self.version}/x86_64"

    async def fetch(self, activity: Activity) -> LocalImage:
        """From the cache, where an image has its name only once it is whole and has been checked."""
        path = cache_folder() / "images" / self.file_name
        sum_path = path.with_name(f"{path.name}.sha256")
        async with self._fetching:
            if not (path.exists() and sum_path.exists()):
                write_whole(sum_path, await self._download(path, await self._checksums(), activity), mode=0o644)
        return LocalImage(path, sum_path.read_text().strip())

    async def _checksums(self) -> dict[str, Any]:
        current = await _current(self.stream)
        if current["release"] == self.version:
            return dict(current["formats"]["qcow2.xz"]["disk"])
        return await _json_at(f"{self._folder}/meta.json", "images", "proxmoxve")

    async def _download(self, path: Path, checksums: dict[str, Any], activity: Activity) -> str:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder, Path(folder, "part").open("wb") as part:
                packed, unpacked = await self._unpack_into(part, activity)
                if (packed, unpacked) != (checksums["sha256"], checksums.get("uncompressed-sha256", unpacked)):
                    raise TrivetError(f"{self.url} does not have the checksum that is published for it; try again")
                part.flush()
                os.fsync(part.fileno())
                Path(part.name).replace(path)
        except lzma.LZMAError as error:
            raise TrivetError(f"{self.url} is damaged ({error}); try again") from None
        except OSError as error:
            raise TrivetError(f"cannot write {path}: {error.strerror}") from None
        return unpacked

    async def _unpack_into(self, file: IO[bytes], activity: Activity) -> tuple[str, str]:
        """The SHA-256 of what came, and of what was written."""
        packed, unpacked, unpacker = hashlib.sha256(), hashlib.sha256(), lzma.LZMADecompressor()

        def unpack(data: bytes) -> None:
            packed.update(data)
            while not unpacker.eof and (data or not unpacker.needs_input):
                piece, data = unpacker.decompress(data, _PIECE), b""
                unpacked.update(piece)
                file.write(piece)

        async with web.opened(self.url, _CHECK) as response:
            size, shown = int(response.headers.get("Content-Length", 0)), -1
            async for data in response.aiter_raw(_PIECE):
                activity.stop.check()
                await asyncio.to_thread(unpack, data)
                if size and (tenths := 10 * response.num_bytes_downloaded // size) > shown:
                    activity.note(f"downloading CoreOS {self.version}: {tenths * 10}% of {size / 2**20:.0f} MiB")
                    shown = tenths
        return packed.hexdigest(), unpacked.hexdigest()
