"""Brings a lab in line with the user's file, and hands out the means to reach its cluster."""

import asyncio
import base64
import fcntl
import secrets
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from trivet.errors import InputError, TrivetError
from trivet.files import write_whole
from trivet.lab import control, inside, programs, rehearsal, sandbox, system
from trivet.lab.folder import LabFolder, remove_tree
from trivet.lab.hardware import Programs
from trivet.lab.record import Record, digest_of
from trivet.lab.site import Blueprint, ProxmoxAccess
from trivet.lab.survey import survey
from trivet.programs.locate import SOPS, locate, talosctl_for
from trivet.secrets import age
from trivet.spec import Cluster
from trivet.spec.yamlio import dump, parse_documents

_CREDENTIAL_HOURS = 24


class _Found(NamedTuple):
    for_machines: Programs
    for_commands: dict[str, Path]
    kubernetes_version: str
    kubernetes: Path


@contextmanager
def _locked(folder: LabFolder) -> Iterator[None]:
    """Keeps two commands from preparing one lab at once."""
    # Not the folder itself, which `trivet secret set` locks while we wait for it.
    with folder.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def prepare(folder: LabFolder, cluster: Cluster) -> Record:
    """Starts the lab if it is not up, and gives it what the file now takes for granted."""
    if cluster.talos is None:
        raise InputError(
            f"the lab boots only Talos, and {cluster.path.name} has `{'k0s' if cluster.k0s else 'existing'}`"
        )
    if cluster.path.resolve().is_relative_to(folder.path):
        raise InputError(f"{cluster.path} is the lab's own copy; name the original")
    system.require_system_programs()
    digests = {str(path): digest_of(path) for path in rehearsal.inputs(cluster)}
    site = survey(cluster)
    found = asyncio.run(_find_programs(cluster, folder))
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(folder):
        record = Record.read(folder) if control.supervisor_pid(folder) else None
        record = record or _start(folder, cluster)
        record.current_until = 0
        inside.link(folder.kubernetes / found.kubernetes_version, found.kubernetes)
        blueprint = Blueprint(site=site, programs=found.for_machines).model_dump(mode="json")
        access = ProxmoxAccess.model_validate(control.order(folder, "build", blueprint))
        inside.furnish(folder, found.for_commands, [str(address) for address in site.lan.nameservers])
        _write_if_changed(folder.proxmox_ca, access.authorities)
        _write_if_changed(folder.cluster_file, rehearsal.lab_copy(cluster, folder, access.fingerprints))
        _store_secrets(folder, record, cluster, access)
        record.digests = digests
        record.write(folder)
    return record


async def _find_programs(cluster: Cluster, folder: LabFolder) -> _Found:
    """Nothing can be fetched from inside, so all of it is fetched first."""
    assert cluster.talos and cluster.kubernetes
    version = str(cluster.kubernetes.version)
    offered = folder.kubernetes / version
    kubernetes = offered.resolve() if offered.exists() else await programs.fetch_kubernetes(version)
    sops, talosctl = await asyncio.gather(
        locate(SOPS), locate(talosctl_for(cluster.talos.version.release, cluster.talos.contract))
    )
    for_commands = {"sops": sops, "talosctl": talosctl, "kubectl": kubernetes / "bin" / "kubectl"}
    proxmox = cluster.proxmox
    charts = [cluster.cilium, cluster.addons, cluster.talos.kubelet_serving_certs]
    if any(charts) or (proxmox and (proxmox.cloud_controller or proxmox.csi)):
        for_commands["helm"] = await locate(programs.HELM)
    if cluster.maintenance and cluster.maintenance.backup:
        for_commands["rclone"] = await locate(programs.RCLONE)
    return _Found(
        await programs.gather(talosctl, folder.kubernetes, for_commands.get("rclone")),
        for_commands,
        version,
        kubernetes,
    )


def _start(folder: LabFolder, cluster: Cluster) -> Record:
    sandbox.stop(folder)
    for leftover in folder.path.iterdir():
        if leftover.is_dir():
            remove_tree(leftover)
        elif leftover != folder.lock:
            leftover.unlink()
    try:
        record = Record(source=cluster.path.resolve(), port=sandbox.start(folder))
    except TrivetError:
        remove_tree(folder.path)
        raise
    record.write(folder)
    return record


def _write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        write_whole(path, text)


def _store_secrets(folder: LabFolder, record: Record, cluster: Cluster, access: ProxmoxAccess) -> None:
    refs = rehearsal.secret_refs(cluster)
    record.source = cluster.path.resolve()
    record.real_files |= set(map(str, [cluster.secrets_path, age.key_file(), *(ref.file for ref in refs if ref.file)]))
    record.real_variables |= {ref.env for ref in refs if ref.env}
    if not record.has_secrets:
        inside.trivet(folder, record, "init")
        record.has_secrets = True
    tokens = rehearsal.proxmox_token_keys(cluster)
    for key in sorted(set(map(rehearsal.key_for, refs)) - set(record.stored_secrets)):
        made_up = base64.b64encode(secrets.token_bytes(24)).decode()
        inside.trivet(folder, record, "secret", "set", key, stdin=access.token if key in tokens else made_up)
        record.stored_secrets[key] = ""


def export_credentials(folder: LabFolder, record: Record, *, renew: bool = False) -> None:
    """Writes kubeconfigs and a talosconfig, unless those that are there are young and fit the file."""
    sources = [path.stat().st_mtime for path in (folder.cluster_file, folder.secrets) if path.exists()]
    fresh_since = max(time.time() - _CREDENTIAL_HOURS * 3600 / 2, *sources)
    files = (folder.kubeconfig, folder.talosconfig)
    if renew or not all(path.exists() and path.stat().st_mtime >= fresh_since for path in files):
        try:
            _export(folder, record)
        except TrivetError as error:  # The command that follows may be the one that mends this.
            print(error, file=sys.stderr)
            return
    with _locked(folder):
        if Record.read(folder) == record:  # Or another command has prepared the lab since.
            record.digests[str(folder.secrets)] = digest_of(folder.secrets)
            record.current_until = min(path.stat().st_mtime for path in files) + _CREDENTIAL_HOURS * 3600 / 2
            record.write(folder)


def _export(folder: LabFolder, record: Record) -> None:
    def export(command: str) -> str:
        return inside.trivet(folder, record, command, "--ttl", f"{_CREDENTIAL_HOURS}h")

    with ThreadPoolExecutor() as pool:
        kubeconfig, talosconfig = pool.submit(export, "kubeconfig"), pool.submit(export, "talosconfig")
        write_whole(folder.inside_kubeconfig, kubeconfig.result())
        write_whole(folder.kubeconfig, through_loopback(kubeconfig.result(), record.port))
        write_whole(folder.talosconfig, talosconfig.result())


def through_loopback(kubeconfig: str, port: int) -> str:
    """The certificate is still checked, against the name of the real endpoint."""
    (config,) = parse_documents(kubeconfig, "the kubeconfig")
    for entry in config["clusters"]:
        entry["cluster"].setdefault("tls-server-name", urlsplit(entry["cluster"]["server"]).hostname)
        entry["cluster"]["server"] = f"https://127.0.0.1:{port}"
    return dump(config)
