"""A registry on the machine's loopback, which containerd takes for a mirror of every other. All tags are alike."""

import hashlib
import io
import json
import platform
import re
import tarfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs

from trivet.lab.hardware import Programs
from trivet.lab.http import Request, Response
from trivet.lab.kubernetes import host

PAUSE = "registry.k8s.io/pause"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@dataclass(frozen=True)
class Image:
    files: Mapping[str, Path | bytes]
    links: Mapping[str, str]
    config: Mapping[str, object]
    """`Entrypoint`, `Cmd` and the like."""


async def _pause(programs: Programs) -> Image:
    # As the first process of a namespace, a bare `sleep` would ignore SIGTERM.
    script = "trap exit TERM INT; /busybox sleep 2147483647 & wait"
    return Image({"busybox": programs.busybox}, {}, {"Entrypoint": ["/busybox", "sh", "-c", script]})


async def _busybox(programs: Programs) -> Image:
    applets = set((await host.run(programs.busybox, "--list")).split()) - {"busybox"}
    users = b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/home:/bin/false\n"
    files: dict[str, Path | bytes] = {"bin/busybox": programs.busybox, "etc/passwd": users}
    return Image(files, {f"bin/{name}": "busybox" for name in sorted(applets)}, {"Cmd": ["sh"]})


RECIPES: dict[str, Callable[[Programs], Awaitable[Image]]] = {PAUSE: _pause, "docker.io/library/busybox": _busybox}
"""Every image that the lab can run, by repository."""


class Registry:
    def __init__(self, programs: Programs) -> None:
        self._programs = programs
        self._blobs: dict[str, bytes] = {}
        self._manifests: dict[str, bytes] = {}

    async def answer(self, request: Request) -> Response:
        match = re.fullmatch(r"/v2/(.+)/(manifests|blobs)/([^/]+)", request.path)
        repository = f"{parse_qs(request.query).get('ns', [''])[0]}/{match[1]}" if match else ""
        if not match or repository not in RECIPES:
            return Response(404, reason="the lab has no such image")
        if repository not in self._manifests:
            self._manifests[repository] = self._build(await RECIPES[repository](self._programs))
        body = self._blobs.get(match[3]) if ":" in match[3] else self._manifests[repository]
        if body is None:
            return Response(404)
        kind = _MANIFEST if match[2] == "manifests" else "application/octet-stream"
        return Response(200, body, kind, headers={"Docker-Content-Digest": _digest(body)})

    def _build(self, image: Image) -> bytes:
        layer = self._store(_layer(image), "application/vnd.oci.image.layer.v1.tar")
        settings = {
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], **image.config},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        config = self._store(json.dumps(settings).encode(), "application/vnd.oci.image.config.v1+json")
        manifest = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, "config": config, "layers": [layer]})
        self._store(manifest.encode(), _MANIFEST)
        return manifest.encode()

    def _store(self, blob: bytes, kind: str) -> dict[str, object]:
        digest = _digest(blob)
        self._blobs[digest] = blob
        return {"mediaType": kind, "digest": digest, "size": len(blob)}


def _digest(blob: bytes) -> str:
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"


def _layer(image: Image) -> bytes:
    """Every entry belongs to 0:0, which may be the only ids there are."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(scratch)
        for name, source in image.files.items():
            content = source.read_bytes() if isinstance(source, Path) else source
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for name, target in image.links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            tar.addfile(entry)
    return archive.getvalue()
