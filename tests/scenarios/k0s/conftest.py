"""One lab of the cluster.yaml here for all files. They run in name order, and each leaves it healthy."""

from pathlib import Path

import pytest

from tests.support.lab import Lab


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("k0s"), Path(__file__).with_name("cluster.yaml").read_text()) as lab:
        lab.up(timeout=1500)
        yield lab
