"""Where a lab keeps its files: one folder for each cluster name, under XDG_STATE_HOME."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path


def labs_folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state.resolve() / "trivet" / "labs"


def remove_tree(folder: Path) -> None:
    if not folder.exists():
        return
    # overlayfs leaves folders that not even their owner may enter.
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink() and not os.access(child, os.R_OK | os.W_OK | os.X_OK):
                child.chmod(0o700)
    shutil.rmtree(folder)


@dataclass(frozen=True)
class LabFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def control_socket(self) -> Path:
        return self.path / "control"

    @property
    def log(self) -> Path:
        return self.path / "lab.log"

    @property
    def machines(self) -> Path:
        return self.path / "machines"

    @property
    def shared(self) -> Path:
        return self.path / "shared"

    @property
    def kubernetes(self) -> Path:
        return self.path / "kubernetes"

    @property
    def proxmox(self) -> Path:
        return self.path / "proxmox"

    @property
    def cluster_file(self) -> Path:
        return self.path / "cluster.yaml"

    @property
    def secrets(self) -> Path:
        return self.path / "secrets.sops.yaml"

    @property
    def age_key(self) -> Path:
        return self.path / "age.key"

    @property
    def proxmox_ca(self) -> Path:
        return self.path / "proxmox-ca.pem"

    @property
    def outside_ca(self) -> Path:
        return self.path / "outside-ca.pem"

    @property
    def resolv_conf(self) -> Path:
        return self.path / "resolv.conf"

    @property
    def bin(self) -> Path:
        return self.path / "bin"

    @property
    def kubeconfig(self) -> Path:
        """For the user's own kubectl, through loopback."""
        return self.path / "kubeconfig"

    @property
    def inside_kubeconfig(self) -> Path:
        return self.path / "inside.kubeconfig"

    @property
    def talosconfig(self) -> Path:
        return self.path / "talosconfig"
