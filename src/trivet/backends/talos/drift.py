"""Compare a configured Talos node with the cluster file, and work out what must change. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from trivet.backends.distribution import Change, Difference, Machine, Stage
from trivet.backends.health import API_SERVER, CONTROLLER_MANAGER, KUBELET, SCHEDULER
from trivet.backends.talos import factory, volume_edits
from trivet.backends.talos.config import Config, version_in
from trivet.backends.talos.effects import ENDPOINT, change_of, is_under, kinds, paths
from trivet.backends.talos.equivalence import keep_equivalent_live_values
from trivet.engine.plan import Disruption
from trivet.secrets import diff
from trivet.spec import Node, Version
from trivet.spec.talos_versions import FIRST_WITH_NEW_LAYOUT, KUBERNETES_BY_TALOS, LAST_WITH_OLD_LAYOUT, WITH_NEWER_ETCD
from trivet.spec.version import show_release

# No component may be newer than an API server that it could talk to.
STAGES = (
    Stage("api-server", Disruption.RESTART, restarts_api=True, restarts=frozenset({API_SERVER})),
    Stage("controllers", Disruption.RESTART, restarts=frozenset({CONTROLLER_MANAGER, SCHEDULER})),
    Stage("kubelet", Disruption.RESTART, restarts_kubelet=True, restarts=frozenset({KUBELET})),
)
COMPONENTS_OF = {
    "api-server": ("apiServer",),
    "controllers": ("controllerManager", "scheduler", "proxy"),
    "kubelet": ("kubelet",),
}


_IMMUTABLE = paths(
    "cluster",
    "clusterName id secret token ca aggregatorCA serviceAccount etcd.ca secretboxEncryptionSecret "
    "aescbcEncryptionSecret network.podSubnets network.serviceSubnets network.dnsDomain",
) + paths("machine", "token ca")
_NETWORK_ADDONS = paths("cluster", "network.cni.name proxy.disabled")
_DEFAULTS = {None, False, "flannel"}


@dataclass(frozen=True)
class Live:
    """What a configured node is running."""

    config: Config
    version: Version
    schematic: str | None
    text: str = field(default="", repr=False)
    """The config exactly as the node stores it."""
    other: Config | None = None
    """A config that an interrupted run left in try mode or staged for the next boot. `config` is the previous one."""
    is_on_trial: bool = False
    status: Mapping[str, Any] = field(default_factory=dict)
    """Talos's `machinestatus`."""
    extensions: tuple[str, ...] = ()


def live_of(machine: Machine) -> Live:
    assert isinstance(machine.live, Live)
    return machine.live


def _versions_in_use(config: Config) -> dict[str, Version]:
    """Ignore a disabled kube-proxy, whose image `talosctl upgrade-k8s` does not update."""
    unused = "proxy" if config.at("cluster", "proxy", "disabled") else None
    return {name: version for name, version in config.versions.items() if name != unused}


def stage_versions(config: Config) -> dict[str, Version]:
    versions = _versions_in_use(config)
    found = {stage: [versions[c] for c in components if c in versions] for stage, components in COMPONENTS_OF.items()}
    return {stage: min(each) for stage, each in found.items() if each and (config.is_voter or stage == "kubelet")}


def to_apply(live: Live, wanted: Config) -> Config:
    """Return the config to apply. It keeps the live Kubernetes versions, which are upgraded separately and in order."""
    return keep_equivalent_live_values(live.config, wanted).with_versions(live.config.versions)


def compare(node: Node, live: Live, wanted: Config) -> Difference:
    config = to_apply(live, wanted)
    image = wanted.at("machine", "install", "image") or ""
    change = change_of(live.config, config)
    return Difference(
        upgrade=_upgrade(node, live, image),
        reconfigure=change or _leftover_change(live),
        system_version=version_in(image),
        kubernetes=stage_versions(wanted),
        objections=(
            *(_immutable_objections(node, live.config, config) if change else ()),
            *_contract_objections(node, live, config),
            *_upgrade_objections(node, live, version_in(image)),
            *volume_edits.objections_to_edit(node, live.config, wanted),
        ),
        notes=(*volume_edits.notes_on_edit(node, live.config, wanted), *_notes(node, live.config, config)),
    )


def _immutable_objections(node: Node, live: Config, wanted: Config) -> list[str]:
    old, new = ({path: value for path, value in each.settings().items() if value != ""} for each in (live, wanted))
    fixed = _IMMUTABLE
    if all(each.of_kind("KubeEtcdEncryptionConfig") for each in (live, wanted)):
        fixed += kinds("KubeEtcdEncryption")
    # In the new layout, a worker's config says nothing of the CNI.
    addons = _NETWORK_ADDONS if live.is_voter or not (live.has_new_layout or wanted.has_new_layout) else ()
    names = [
        wanted.name_of(path)
        for path in diff.changed_paths(old, new)
        if is_under(path, fixed) or (path in addons and not {old.get(path), new.get(path)} <= _DEFAULTS)
    ]
    return [
        f"{node.name}: {name} differs from the running node's, and cannot change in a cluster that exists"
        for name in dict.fromkeys(names)
    ]


def _contract_objections(node: Node, live: Live, wanted: Config) -> list[str]:
    new, last_old = show_release(FIRST_WITH_NEW_LAYOUT), show_release(LAST_WITH_OLD_LAYOUT)
    if wanted.has_new_layout and live.version.release < FIRST_WITH_NEW_LAYOUT:
        return [
            f"{node.name} runs Talos {live.version}, which cannot read a config of contract {new}: "
            "upgrade Talos with the contract as it was, and change talos.contract afterwards"
        ]
    # The default is older than the last old contract, so a file without talos.contract never moves a node back.
    moves_back = live.config.has_new_layout and not wanted.has_new_layout
    if moves_back and node.talos and node.talos.contract < LAST_WITH_OLD_LAYOUT:
        return [
            f"{node.name} has a config of contract {new}, but the file gives {show_release(node.talos.contract)}: "
            f"set talos.contract to {new} to keep it, or to {last_old} to move it back to the old layout"
        ]
    return []


def _notes(node: Node, live: Config, wanted: Config) -> Iterator[str]:
    if live.has_new_layout != wanted.has_new_layout:
        yield (
            "talos.contract changes the layout of the config, and Talos's defaults with it. Contract v1.14 isolates "
            "workloads, which breaks in-tree iSCSI volumes. No Talos release "
            "requires the change; to keep the layout, set talos.contract back"
        )
    old, new = (each.at("machine", "kernel", "modules") or [] for each in (live, wanted))
    if names := [str(each.get("name")) for each in old if each not in new]:
        yield f"{node.name}: the change to the kernel module {', '.join(names)} takes effect at the node's next reboot"


def unmanaged_objections(name: str, live: Config, wanted: Config) -> list[str]:
    """List the cluster-wide settings in which an unmanaged control plane differs from the file."""
    old, new = live.settings(), wanted.settings()
    shared = (*_NETWORK_ADDONS, ENDPOINT, *paths("cluster", "network.podSubnets network.serviceSubnets"))
    differing = [path for path in diff.changed_paths(old, new) if path in shared]
    return [
        f"{name} runs with {'.'.join(path)}: {old.get(path, 'unset')}, but the file gives {new.get(path, 'none')}; "
        "change the file to match, or a new control plane would apply the file's value to the whole cluster"
        for path in differing
        if not (path in _NETWORK_ADDONS and {old.get(path), new.get(path)} <= _DEFAULTS)
    ]


def _leftover_change(live: Live) -> Change | None:
    if live.other is None:
        return None
    if live.is_on_trial:
        return Change("it is trying network settings that the file does not have", Disruption.RESTART)
    return Change("the config that it has stored for its next boot differs from the file", Disruption.NONE)


def _upgrade(node: Node, live: Live, image: str) -> Change | None:
    version, schematic = version_in(image), factory.id_in(image)
    is_other_build = bool(schematic and schematic != (live.schematic or factory.stock().id))
    details = tuple(_contents(node, live, image)) if is_other_build else (f"image {image}",)
    if version and version != live.version:
        newer_etcd = any(live.version.release < each <= version.release for each in WITH_NEWER_ETCD)
        reason = f"Talos {live.version} -> {version}"
        return Change(reason, Disruption.REBOOT, details, may_upgrade_etcd=newer_etcd)
    if is_other_build:
        return Change("its image has other extensions, kernel arguments or board", Disruption.REBOOT, details)
    return None


def _contents(node: Node, live: Live, image: str) -> Iterator[str]:
    """What the new image holds, by name where the file gives more than the schematic's id."""
    wanted = factory.schematic_of(node)
    if wanted.text is None or wanted.id != factory.id_in(image):
        yield f"image {image}"
        return
    names = sorted(each.rpartition("/")[2] for each in wanted.extensions)
    if names != sorted(live.extensions):
        yield f"~ extensions: {', '.join(sorted(live.extensions)) or 'none'} -> {', '.join(names) or 'none'}"
    if wanted.kernel_args or names == sorted(live.extensions):
        yield f"the new image's kernel arguments: {' '.join(wanted.kernel_args) or 'none'}"
    if wanted.board:
        yield f"the new image is for the board {wanted.board}"


def _upgrade_objections(node: Node, live: Live, version: Version | None) -> list[str]:
    if version is None or version <= live.version:
        return []
    runs = f"{node.name} runs Talos {live.version}"
    if version.skips_a_minor_from(live.version):
        return [f"{runs}: upgrade one minor version at a time, to v{live.version.major}.{live.version.minor + 1} first"]
    oldest, _ = KUBERNETES_BY_TALOS.get(version.release, ((0, 0), None))
    if (kubernetes := min(_versions_in_use(live.config).values(), default=None)) and kubernetes.release < oldest:
        return [
            f"Talos {version} needs Kubernetes {show_release(oldest)}, but {node.name} has {kubernetes}: "
            "upgrade Kubernetes first"
        ]
    return []
