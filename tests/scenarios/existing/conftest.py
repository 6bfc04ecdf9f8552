"""One lab of examples/existing.yaml for all files here. They run in name order, and each leaves it healthy.

Under scripts/test, it and its jobs run from the installed wheel.
"""

import pytest

from tests.support.lab import example_lab
from tests.support.wheel import PYTHON


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    yield from example_lab(tmp_path_factory, "existing", PYTHON)
