"""`render` loads only the features that the file uses, and must leave out no file by that."""

import subprocess
import sys

import pytest

from trivet.commands.render import render_files
from trivet.commands.session import PLUGINS
from trivet.secrets.lookup import Secrets
from trivet.spec import load
from trivet.spec.yamlio import dump, read_documents
from trivet.util.examples_folder import path_of
from trivet.util.trees import merged

MINIMAL, FULL = (read_documents(path_of(name))[0] for name in ("minimal", "full"))
ZONE = {"provider": "cloudflare", "token": {"secret": "dns"}, "names": {"vpn": "public-address"}}
SECTIONS = {
    "cilium": {"cilium": {"version": "1.19.6"}},
    "addons": {"addons": {"app": {"chart": "oci://example.org/app", "version": "1.0.0"}}},
    "oidc": {"kubernetes": {"oidc": FULL["kubernetes"]["oidc"]}},
    "serving certificates": {"talos": {"kubeletServingCerts": True}},
    "cloud controller": {"proxmox": {"cloudController": FULL["proxmox"]["cloudController"]}},
    "csi": {"proxmox": {"csi": FULL["proxmox"]["csi"]}},
    "maintenance": {"maintenance": {"cleanup": FULL["maintenance"]["cleanup"]}},
    "dns": {
        "dns": FULL["dns"] | {"address": "192.0.2.53"},
        "cilium": {"version": "1.19.6", "loadBalancerPool": "192.0.2.48/28"},
    },
    "records": {"records": {"example.org": ZONE}},
    "notify": {"notify": {"webhooks": {"phone": {"url": {"secret": "ntfy"}, "format": "ntfy"}}}},
}


def written(tmp_path, section):
    (path := tmp_path / "cluster.yaml").write_text(dump(merged(MINIMAL, section)))
    return path


@pytest.mark.parametrize("name", SECTIONS)
async def test_each_section_alone_gets_all_its_files(tmp_path, name):
    cluster = load(written(tmp_path, SECTIONS[name]))
    expected = {path for plugin in PLUGINS for path in await plugin.render_files(cluster, Secrets())}
    assert expected
    assert {path for path in await render_files(cluster, Secrets()) if not path.startswith("talos/")} == expected


async def test_a_file_without_features_has_no_files_from_them(tmp_path):
    cluster = load(written(tmp_path, {"monitoring": FULL["monitoring"]}))
    assert [await plugin.render_files(cluster, Secrets()) for plugin in PLUGINS] == [{}] * len(PLUGINS)


def test_a_file_without_features_loads_none(tmp_path):
    command = ["-X", "importtime", "-m", "trivet", "render", "-f", path_of("minimal"), "--out", tmp_path]
    imported = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True).stderr
    assert "trivet.commands.render" in imported
    assert "trivet.features" not in imported
