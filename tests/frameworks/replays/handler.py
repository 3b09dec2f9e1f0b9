"""What the handlers of the Python applications do."""

import os
from pathlib import Path


def note(order: int) -> int:
    """Returns the number of this attempt."""
    log = Path(os.environ["ATTEMPTS"])
    with log.open("a") as attempts:
        print(order, file=attempts)
    return len(log.read_text().splitlines())


def is_fixed() -> bool:
    return Path(os.environ["FIXED"]).exists()
