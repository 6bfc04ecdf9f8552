"""Add the cluster file's settings to the config that talosctl generates, before the user's patches."""

import re
from typing import Any

from trivet.backends.talos import api_access, factory
from trivet.backends.talos.config import COMPONENTS, Config
from trivet.backends.talos.links import add_network
from trivet.safety.patched import at, is_deletion, patch_documents
from trivet.spec import Addressing, Cluster, Node, Role, talos_layout
from trivet.spec.node_metadata import api_names, ipv6_node_mask, labels_of, taints_of
from trivet.spec.oidc import api_server_arguments, jwt_authenticator
from trivet.spec.talos_moves import CONTROL_PLANE, MOVES

NO_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
_RESERVED_LABEL = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/")
_KUBELETS_LABEL = re.compile(r"(.*\.)?(node|kubelet)\.kubernetes\.io/|topology\.kubernetes\.io/(zone|region)$")
# The other voters time out first, so the witness seldom becomes a candidate. A longer timeout would delay its vote.
_WITNESS_ELECTION_TIMEOUT = "2500"
_DEFAULT_IPV6_NODE_MASK = 64
_APPROVERS_ACCESS = {"allowedRoles": ["os:reader"], "allowedKubernetesNamespaces": ["kube-system"]}


def node_config(generated: Config, cluster: Cluster, node: Node, mac: str | None) -> Config:
    config = generated.copy()
    _return_to_old_form(config, node)
    _set_cluster_wide(config, cluster, node.is_voter)
    _set_machine(config, cluster, node)
    _set_scheduling(config, cluster, node)
    _set_add_ons(config, cluster, node)
    add_network(config, cluster, node, mac)
    return config


def without_repeats(patched: Config) -> Config:
    """Remove repeated Pod Security exemptions.

    A patch appends to Talos's defaults, and the API server does not start if one is repeated.
    """
    config = patched.copy()
    for plugin in config.at("cluster", "apiServer", "admissionControl") or ():
        for exemptions in at(plugin, "configuration.exemptions") if at(plugin, "name") == ["PodSecurity"] else ():
            for key, names in exemptions.items() if isinstance(exemptions, dict) else ():
                if isinstance(names, list):
                    exemptions[key] = [each for index, each in enumerate(names) if each not in names[:index]]
    return config


def _put(config: Config, path: str, value: Any) -> None:
    """Set the value at a dotted path, unless the value is empty."""
    if value:
        config.put(tuple(path.split(".")), value)


def _return_to_old_form(config: Config, node: Node) -> None:
    """Where a patch deletes a component's document, Talos reads the main document, so our settings must be there.

    Some settings, such as the kubelet's extraMounts, have only the old form.
    """
    assert node.talos
    patches = [document for patch in node.talos.patches for document in patch.documents]
    gone = [each.get("kind") for each in patches if is_deletion(each)]
    kept = at(patch_documents(node), "kind")
    images = [(*section, "image") for section in (*COMPONENTS.values(), ("machine", "install"))]
    for move in MOVES:
        if move.old in images and move.kind in gone and move.kind not in kept and config.document(move.kind):
            section, key, _ = move.old
            config.main[section][key] = {"image": config.at(*move.old) or ""}
            config.documents.remove(config.document(move.kind))


def _set_cluster_wide(config: Config, cluster: Cluster, is_voter: bool) -> None:
    """These settings must match on all control planes, since each applies its own manifests to the whole cluster."""
    kubernetes = cluster.kubernetes
    assert kubernetes
    api = kubernetes.api
    _put(config, "cluster.network.podSubnets", [str(each) for each in kubernetes.pod_subnet])
    _put(config, "cluster.network.serviceSubnets", [str(each) for each in kubernetes.service_subnet])
    _put(config, "cluster.network.cni.name", kubernetes.cni == "none" and "none")
    for subnet in kubernetes.pod_subnet:
        if subnet.version == 6 and (size := ipv6_node_mask(subnet)) != _DEFAULT_IPV6_NODE_MASK:
            if config.has_new_layout:  # a worker, too, checks the subnet against it
                config.document("KubeNetworkConfig")["nodeCIDRMaskSizeIPv6"] = size
            elif is_voter:
                _put(config, "cluster.controllerManager.extraArgs.node-cidr-mask-size-ipv6", str(size))
    if not is_voter:
        return
    _put(config, "cluster.apiServer.certSANs", api_names(cluster))
    _put(config, "cluster.controlPlane.localAPIServerPort", api.port != 6443 and api.port)
    if kubernetes.oidc and config.document("KubeAPIServerConfig"):  # it refuses the flags
        config.document("KubeAuthenticationConfig")["configuration"]["jwt"] = [jwt_authenticator(kubernetes.oidc)]
    elif kubernetes.oidc:
        _put(config, "cluster.apiServer.extraArgs", api_server_arguments(kubernetes.oidc))
    _put(config, "cluster.proxy.disabled", not kubernetes.kube_proxy)
    if not config.has_new_layout:
        _put(config, "cluster.allowSchedulingOnControlPlanes", _voters_take_workloads(cluster))


def _set_machine(config: Config, cluster: Cluster, node: Node) -> None:
    talos = node.talos
    assert talos
    _put(config, "machine.install.image", factory.installer_image(node))
    config.put(("machine", "install", "disk"), None)  # talosctl's /dev/sda is a guess, and a wrong guess wipes a disk
    if node.install_disk:
        _put(config, "machine.install.disk", node.install_disk.path)
        _put(config, "machine.install.diskSelector", node.install_disk.selector)
    else:
        _put(config, "machine.install.disk", "/dev/sda" if node.vm else talos.board and "/dev/mmcblk0")
    _put(config, "machine.sysctls", dict(talos.sysctls))
    if cluster.network and node.addressing is not Addressing.MANUAL:
        subnets = [str(each) for each in cluster.network.subnet]
        _put(config, "machine.kubelet.nodeIP.validSubnets", subnets)
        _put(config, "cluster.etcd.advertisedSubnets", node.is_voter and subnets[:1])
    if node.role is Role.WITNESS:
        _put(config, "cluster.etcd.extraArgs.election-timeout", _WITNESS_ELECTION_TIMEOUT)


def _set_scheduling(config: Config, cluster: Cluster, node: Node) -> None:
    labels = (config.at("machine", "nodeLabels") or {}) | labels_of(cluster, node)
    config.put(("machine", "nodeLabels"), None)
    if (
        node.workloads
        and NO_LOAD_BALANCERS not in node.labels
        and not _is_deleted(node, "nodeLabels", NO_LOAD_BALANCERS)
    ):
        labels.pop(NO_LOAD_BALANCERS, None)
    taints = list(taints_of(node))
    if node.is_voter and config.has_new_layout:
        if node.workloads and not _is_deleted(node, "nodeTaints", CONTROL_PLANE):
            config.put(("machine", "nodeTaints"), None)
        for each in taints:
            config.put(("machine", "nodeTaints", each["key"]), _taint_text(each).removeprefix(":"))
        taints = []  # Talos registers the Node with them
    elif node.is_voter:
        if _voters_take_workloads(cluster) and not node.workloads and all(t["key"] != CONTROL_PLANE for t in taints):
            taints.append({"key": CONTROL_PLANE, "effect": "NoSchedule"})
        _put(config, "machine.nodeTaints", {each["key"]: _taint_text(each) for each in taints})
    else:
        # A single label that a kubelet may not set, or any taint, makes all of a worker's Node updates fail.
        labels = {key: labels[key] for key in labels if _KUBELETS_LABEL.match(key) or not _RESERVED_LABEL.match(key)}
    _put(config, "machine.nodeLabels", labels)
    _put(config, "machine.nodeAnnotations", dict(node.annotations))
    _put(config, "machine.kubelet.extraConfig.registerWithTaints", taints)


def _taint_text(taint: dict[str, str]) -> str:
    return f"{taint.get('value', '')}:{taint['effect']}"


def _is_deleted(node: Node, *path: str) -> bool:
    """Such a key is left for the patch to remove, because Talos refuses to delete one that is missing."""
    return any(talos_layout.deletes(each, ("machine", *path)) for each in patch_documents(node))


def _set_add_ons(config: Config, cluster: Cluster, node: Node) -> None:
    assert cluster.talos
    # The flag taints the Node, and on a machine outside Proxmox no cloud controller would remove the taint.
    if node.vm and cluster.proxmox and cluster.proxmox.cloud_controller:
        _put(config, "machine.kubelet.extraArgs.cloud-provider", "external")
    if cluster.talos.kubelet_serving_certs:
        _put(config, "machine.kubelet.extraArgs.rotate-server-certificates", "true")
    if not node.is_voter:
        return
    grants = [api_access.api_access(cluster), _APPROVERS_ACCESS if cluster.talos.kubelet_serving_certs else {}]
    if any(grants):
        access = {
            key: list(dict.fromkeys(each for g in grants for each in g.get(key, ()))) for key in _APPROVERS_ACCESS
        }
        _put(config, "machine.features.kubernetesTalosAPIAccess", {"enabled": True, **access})


def _voters_take_workloads(cluster: Cluster) -> bool:
    return any(node.workloads for node in cluster.voters)
