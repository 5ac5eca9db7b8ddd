"""The text of the package, for finding what no object lists."""

import functools
import os
from pathlib import Path

import gputide


@functools.cache
def source_files():
    """By their paths in the package."""
    package = Path(gputide.__file__).parent
    paths = (
        Path(folder, name)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        if name.endswith(".py")
    )
    return {str(path.relative_to(package)): path.read_text() for path in paths}
