"""`trivet render`: write every generated file, offline."""

from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from trivet.backends.balancer import configs as balancer
from trivet.backends.talos.render import Renderer, writer_for
from trivet.backends.talos.talosctl import Talosctl
from trivet.secrets.lookup import Secrets
from trivet.spec import Cluster
from trivet.spec.yamlio import dump, parse_documents
from trivet.util.files import write_whole

_ALERTS = "alerts.yaml"


async def render_files(cluster: Cluster, secrets: Secrets) -> dict[str, str]:
    """Return the text of each file, by its path under the output folder."""
    files: dict[str, str] = {}
    if cluster.talos:
        configs = await Renderer(cluster, secrets, Talosctl(writer_for(cluster))).validated()
        files |= {f"talos/{name}.yaml": config.text for name, config in configs.items()}
    if cluster.k0s:
        from trivet.backends.k0s import render as k0s

        files |= k0s.render_files(cluster, secrets)
    files |= secrets.fill(balancer.render_files(cluster))
    for files_of in _features_in(cluster):
        own = await files_of(cluster, secrets)
        if _ALERTS in own and _ALERTS in files:
            groups = [group for each in (files, own) for group in parse_documents(each[_ALERTS], _ALERTS)[0]["groups"]]
            own[_ALERTS] = dump({"groups": groups})
        files |= own
    return files


def _features_in(cluster: Cluster) -> Iterator[Callable[[Cluster, Secrets], Awaitable[dict[str, str]]]]:
    """Only those that the file uses, since importing them all takes as long as rendering a hundred nodes."""
    if _has_addons(cluster):
        from trivet.features.addons import plugin as addons

        yield addons.render_files
    if cluster.maintenance:
        from trivet.features.etcd import plugin as etcd

        yield etcd.render_files
    if cluster.dns:
        from trivet.features.dns import plugin as dns

        yield dns.render_files
    if cluster.records:
        from trivet.features.records import plugin as records

        yield records.render_files
    if cluster.notify:
        from trivet.features.notify import plugin as notify

        yield notify.render_files


def _has_addons(cluster: Cluster) -> bool:
    return bool(
        cluster.addons
        or cluster.cilium
        or (cluster.kubernetes and cluster.kubernetes.oidc)
        or (cluster.talos and cluster.talos.kubelet_serving_certs)
        or (cluster.proxmox and (cluster.proxmox.cloud_controller or cluster.proxmox.csi))
    )


async def render(cluster: Cluster, folder: Path, *, with_secrets: bool) -> list[Path]:
    files = await render_files(cluster, await Secrets.open(cluster) if with_secrets else Secrets())
    for name, text in files.items():
        write_whole(folder / name, text, mode=0o600 if with_secrets else 0o644, durable=False)
    return [folder / name for name in files]
