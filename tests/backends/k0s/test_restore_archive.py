import asyncio
import os
import subprocess
import tracemalloc

import pytest

from trivet.backends.k0s.restore import send_archive


def test_tar_reads_an_archive_that_was_never_held_in_memory(tmp_path):
    snapshot, archive, out = tmp_path / "snapshot.db", tmp_path / "backup.tar.gz", tmp_path / "out"
    snapshot.write_bytes(os.urandom((12 << 20) + 33))  # it does not compress, and ends within a block
    with archive.open("wb") as file:

        async def send(chunk):
            file.write(chunk)

        tracemalloc.start()
        try:
            asyncio.run(send_archive(b"kind: ClusterConfig\n", snapshot, send))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 6 << 20

    out.mkdir()
    done = subprocess.run(["tar", "-xzf", archive, "-C", out], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert {each.name: each.stat().st_mode & 0o777 for each in out.iterdir()} == {
        "k0s.yaml": 0o600,
        "etcd-snapshot.db": 0o600,
    }
    assert (out / "k0s.yaml").read_bytes() == b"kind: ClusterConfig\n"
    assert (out / "etcd-snapshot.db").read_bytes() == snapshot.read_bytes()


async def test_a_broken_connection_ends_the_upload_with_its_error(tmp_path):
    snapshot, sent = tmp_path / "snapshot.db", []
    snapshot.write_bytes(os.urandom(1 << 20))

    async def send(chunk):
        sent.append(len(chunk))
        if sum(sent) > 100_000:
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        await send_archive(b"", snapshot, send)
    assert sum(sent[:-1]) <= 100_000  # nothing follows the chunk that failed
