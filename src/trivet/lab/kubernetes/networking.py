"""The pod network and the service proxy.

Their real DaemonSets need privileged pods, so each node does their work itself, but only while kube-system holds a
DaemonSet that is labelled as providing it. A stand-in for another network turns them on with such a `marker`.
"""

import asyncio
import ipaddress
from pathlib import Path

from trivet.lab.kubernetes import host, kubelet, runtime
from trivet.lab.kubernetes.api import Api, Object
from trivet.lab.kubernetes.tasks import Signal, Tasks
from trivet.lab.kubernetes.versions import image_tag, program

POD_NETWORK = "lab.trivet.dev/pod-network"
SERVICE_PROXY = "lab.trivet.dev/service-proxy"


def marker(name: str, image: str, *provides: str) -> Object:
    """A DaemonSet that wants no pod on any node."""
    labels = {"k8s-app": name}
    pod = {"nodeSelector": {"lab.trivet.dev/never": "true"}, "containers": [{"name": name, "image": image}]}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system", "labels": labels | dict.fromkeys(provides, "true")},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }


def binding(name: str, role: str, group: str) -> Object:
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": group}],
    }


NODE_RIGHTS: tuple[Object, ...] = (
    {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "lab:node-networking"},
        "rules": [{"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["list", "watch"]}],
    },
    binding("lab:node-networking", "lab:node-networking", "system:nodes"),
    binding("lab:node-proxier", "system:node-proxier", "system:nodes"),
)
"""Lets nodes read what those pods would have read with their own service accounts."""


class ClusterView:
    """What this node last saw of the cluster."""

    def __init__(self) -> None:
        self.nodes: dict[str, Object] = {}
        self.daemon_sets: dict[str, Object] = {}
        self.endpoints: dict[str, Object] = {}
        self.changed = Signal()

    @property
    def api_servers(self) -> list[str]:
        subsets = self.endpoints.get("kubernetes", {}).get("subsets", [])
        return [address["ip"] for subset in subsets for address in subset.get("addresses", [])]

    def provider(self, feature: str) -> Object | None:
        return next((each for each in self.daemon_sets.values() if feature in each["metadata"].get("labels", {})), None)

    async def follow(self, login: kubelet.Login) -> None:
        async with await login.api() as api, asyncio.TaskGroup() as group:
            group.create_task(self._mirror(api, "/api/v1/nodes", self.nodes))
            group.create_task(self._mirror(api, "/apis/apps/v1/namespaces/kube-system/daemonsets", self.daemon_sets))
            group.create_task(self._mirror(api, "/api/v1/namespaces/default/endpoints", self.endpoints))

    async def _mirror(self, api: Api, path: str, mirror: dict[str, Object]) -> None:
        async for objects in api.follow(path):
            mirror.clear()
            mirror.update(objects)
            self.changed.fire()


async def run_networking(view: ClusterView, node: str, pod_subnets: tuple[str, ...], versions: Path) -> None:
    tasks = Tasks()
    try:
        while True:
            changed = view.changed.next
            own = view.nodes.get(node, {})
            ranges = own.get("spec", {}).get("podCIDRs")
            if ranges and view.provider(POD_NETWORK):
                await tasks.keep("pod network", _connect_pods, ranges, pod_subnets)
                await tasks.keep("pod routes", host.ip, _routes(view, node))
            if own and (proxy := view.provider(SERVICE_PROXY)):
                version = own["status"]["nodeInfo"]["kubeletVersion"]
                if proxy["metadata"]["name"] == "kube-proxy":
                    version = image_tag(proxy["spec"]["template"]["spec"]["containers"][0]["image"])
                await tasks.keep("kube-proxy", _run_proxy, program(versions, version, "kube-proxy"), node, pod_subnets)
            else:
                await tasks.stop("kube-proxy")
            await changed.wait()
    finally:
        await tasks.stop_all()


def _routes(view: ClusterView, own: str) -> list[str]:
    return [
        f"route replace {pods} via {address['address']}"
        for name, node in sorted(view.nodes.items())
        for pods in node["spec"].get("podCIDRs", [])
        for address in node["status"].get("addresses", [])
        if name != own and address["type"] == "InternalIP" and (":" in pods) == (":" in address["address"])
    ]


async def _connect_pods(ranges: list[str], pod_subnets: tuple[str, ...]) -> None:
    rules = ["add table inet lab", "flush table inet lab"]
    rules.append("add chain inet lab leaving { type nat hook postrouting priority srcnat; }")
    for subnet in map(ipaddress.ip_network, pod_subnets):
        family, switch = ("ip", "ipv4/ip_forward") if subnet.version == 4 else ("ip6", "ipv6/conf/all/forwarding")
        Path("/proc/sys/net", switch).write_text("1")
        rules.append(f"add rule inet lab leaving {family} saddr {subnet} {family} daddr != {subnet} masquerade")
    await host.run("nft", "-f", "-", stdin="\n".join(rules).encode())
    addresses = {
        "type": "host-local",
        "dataDir": "/run/cni",
        "ranges": [[{"subnet": each}] for each in ranges],
        "routes": [{"dst": "::/0" if ":" in each else "0.0.0.0/0"} for each in ranges],
    }
    # Routed, not bridged: replies between two pods of one node must pass the service proxy's rules too.
    plugins = [{"type": "ptp", "ipam": addresses}]
    host.write(runtime.CNI_CONFIGS / "10-lab.conflist", {"cniVersion": "1.0.0", "name": "lab", "plugins": plugins})


async def _run_proxy(path: Path, node: str, pod_subnets: tuple[str, ...]) -> None:
    config = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "nftables",
        "hostnameOverride": node,
        "clientConnection": {"kubeconfig": str(kubelet.KUBECONFIG)},
        "clusterCIDR": ",".join(pod_subnets),
        "oomScoreAdj": 0,
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }
    await host.supervise(host.command_line(path, {"config": host.write(Path("/etc/kubernetes/proxy.yaml"), config)}))
