import os
import sys

PYTHON = os.environ.get("TRIVET_TEST_PYTHON", sys.executable)
"""scripts/test sets it to that of a fresh environment, which holds the wheel and no tool of ours."""
