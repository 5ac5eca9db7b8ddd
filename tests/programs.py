import os
import shutil

import pytest


def require_program(name):
    """Skips the test where the program is not installed, except in CI, where it must be."""
    if shutil.which(name) is None:
        (pytest.fail if os.getenv("CI") == "true" else pytest.skip)(f"{name} is not installed")
