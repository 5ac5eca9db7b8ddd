"""Adds what is new in the public surface to surface.txt. It cannot remove a line.

Usage: python -m tests.promises.record
"""

import sys
import tempfile
from pathlib import Path

from tests.promises.pin import PIN, record
from tests.promises.surface import gather

if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as scratch:
            added = record(gather(Path(scratch)))
    except (LookupError, ValueError) as error:
        sys.exit(f"Nothing was recorded:\n{error}")
    print(*added, f"Lines added to {PIN.name}: {len(added)}", sep="\n")
