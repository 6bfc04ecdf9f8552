import pytest

from trivet.lab.folder import LabFolder
from trivet.lab.rehearsal import key_for, lab_copy, proxmox_token_keys, secret_refs
from trivet.spec import SecretRef, load
from trivet.spec.yamlio import read_documents

FINGERPRINT = ":".join(["AB"] * 32)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "the lab").mkdir()
    return LabFolder(tmp_path / "the lab")


def copy_of(cluster, folder):
    folder.cluster_file.write_text(lab_copy(cluster, folder, [FINGERPRINT]))
    return load(folder.cluster_file)


@pytest.mark.parametrize("name", ["minimal", "full", "two-servers-and-a-pi"])
def test_only_credentials_and_trust_differ(example, folder, name):
    cluster = example(name)
    copy_of(cluster, folder)
    (original,), (copy,) = read_documents(cluster.path), read_documents(folder.cluster_file)
    assert copy.pop("secrets") == str(folder.secrets)
    if "proxmox" in original:
        assert copy["proxmox"]["ca"] == str(folder.proxmox_ca)
        copy["proxmox"] |= {key: original["proxmox"][key] for key in ("ca", "token")}
    assert copy == original


@pytest.mark.parametrize("token", ["{env: PROXMOX_TOKEN}", "{file: ../token}", "{file: ~/token}", "{secret: mine}"])
def test_the_token_comes_from_the_labs_secrets(example, folder, token):
    cluster = example("minimal", ("{env: PROXMOX_TOKEN}", token), ("nodes:", "secrets: real.yaml\nnodes:"))
    copy = copy_of(cluster, folder)
    assert copy.secrets_path == folder.secrets
    assert secret_refs(copy) == {SecretRef(secret=key) for key in proxmox_token_keys(cluster)}


def test_a_pinned_certificate_stays_pinned(example, folder):
    proxmox = copy_of(example("minimal", ("ca: pve-root-ca.pem", f'fingerprint: "{"cd" * 32}"')), folder).proxmox
    assert (proxmox.ca, proxmox.fingerprints) == (None, (FINGERPRINT,))


def test_patch_files_are_found_from_the_copy_with_their_secrets(example, folder, tmp_path):
    (tmp_path / "my patch.yaml").write_text("machine: {env: {PASSWORD: '${secret:registry}'}}\n")
    cluster = example("minimal", ("v1.12.6", "v1.12.6\n  workerPatches: '@my patch.yaml'"))
    (patch,) = copy_of(cluster, folder).node("worker-1").talos.patches
    assert patch.documents == ({"machine": {"env": {"PASSWORD": "${secret:registry}"}}},)
    assert set(map(key_for, secret_refs(cluster))) == {"registry", "env-PROXMOX_TOKEN"}


def test_text_that_looks_like_a_number_survives(example, folder):
    annotations = (
        "role: worker\n    annotations: {a: 1.10, b: 0123, c: 0x1F, d: +1, e: 1e3, f: '0o7', g: 'null', 1.20: h}"
    )
    cluster = example("minimal", ("role: worker", annotations))
    assert copy_of(cluster, folder).node("worker-1").annotations == cluster.node("worker-1").annotations


def test_backups_never_reach_the_real_directory(example, folder):
    cluster = example("full", ("- nfs: 192.0.2.5:/srv/etcd-backup", "- directory: /srv/backups"))
    assert copy_of(cluster, folder).maintenance.backup.to[0].directory.is_relative_to(folder.path)
