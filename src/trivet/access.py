"""A kubeconfig or talosconfig for the user, printed or merged into their own."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any

from trivet.errors import InputError, RefusedError
from trivet.files import write_whole
from trivet.secrets.certificates import to_base64
from trivet.secrets.lookup import Secrets
from trivet.session import connect, distribution_of
from trivet.spec import Cluster
from trivet.spec.yamlio import dump, read_documents
from trivet.talos.distribution import Talos

Document = dict[str, Any]


async def kubeconfig(cluster: Cluster, context: str, lifetime: timedelta) -> Document:
    authority = distribution_of(cluster, await Secrets.open(cluster)).kubernetes_authority()
    admin = authority.mint_client("admin", "system:masters", lifetime)
    user = {"client-certificate-data": to_base64(admin.certificate), "client-key-data": to_base64(admin.key)}
    server = {"server": cluster.endpoint, "certificate-authority-data": to_base64(admin.ca)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": context, "cluster": server}],
        "users": [{"name": f"admin@{context}", "user": user}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": f"admin@{context}"}}],
        "current-context": context,
    }


async def talosconfig(cluster: Cluster, context: str, lifetime: timedelta) -> Document:
    if not cluster.talos:
        raise InputError(f"{cluster.name} is not a Talos cluster")
    # The control planes' own addresses: the VIP is gone just when etcd needs mending.
    endpoints = [str(node.address) for node in cluster.voters if node.address]
    if len(endpoints) < len(cluster.voters):
        async with connect(cluster) as session:
            guests = (await session.observer.fleet.observe()).guests
        leased = [guests[node.name].address for node in cluster.voters if not node.address and node.name in guests]
        endpoints += [each for each in leased if each]
    bundle = Talos(cluster, await Secrets.open(cluster)).bundle
    return {"context": context, "contexts": {context: bundle.context(lifetime, endpoints)}}


def merge_kubeconfig(ours: Document) -> Path:
    path = _first_of("KUBECONFIG", Path.home() / ".kube/config")
    theirs = {"apiVersion": "v1", "kind": "Config", **_read(path)}
    lists = {key: list(theirs.get(key) or []) for key in ("clusters", "users", "contexts")}
    (own,) = ours["clusters"]
    same_name = [each.get("cluster") or {} for each in lists["clusters"] if each.get("name") == own["name"]]
    is_ours = any(
        e.get("certificate-authority-data") == own["cluster"]["certificate-authority-data"] for e in same_name
    )
    for key, entries in lists.items():
        (entry,) = ours[key]
        old = next((each for each in entries if each.get("name") == entry["name"]), None)
        if old and (not is_ours or (key == "contexts" and old["context"].get("cluster") != own["name"])):
            raise _taken(path, entry["name"])
        if old and key == "contexts":
            entry = {**entry, "context": old["context"] | entry["context"]}  # keeps its namespace
        theirs[key] = [entry if each is old else each for each in entries] if old else [*entries, entry]
    theirs["current-context"] = theirs.get("current-context") or ours["current-context"]
    write_whole(path, dump(theirs))
    return path


def merge_talosconfig(ours: Document) -> Path:
    path = _first_of("TALOSCONFIG", Path.home() / ".talos/config")
    theirs, name = _read(path), ours["context"]
    contexts = theirs.get("contexts") or {}
    if name in contexts and contexts[name].get("ca") != ours["contexts"][name]["ca"]:
        raise _taken(path, name)
    write_whole(
        path, dump(theirs | {"context": theirs.get("context") or name, "contexts": contexts | ours["contexts"]})
    )
    return path


def _first_of(variable: str, default: Path) -> Path:
    return next((Path(each) for each in os.environ.get(variable, "").split(os.pathsep) if each), default)


def _read(path: Path) -> Document:
    documents = read_documents(path) if path.exists() else []
    if len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        raise InputError(f"{path} is not one YAML mapping, so nothing was merged into it")
    return documents[0] if documents else {}


def _taken(path: Path, name: str) -> RefusedError:
    return RefusedError(f"{path} already has {name}, for another cluster; choose another name with --context NAME")
