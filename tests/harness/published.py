"""Files of published checkpoints that the project does not hold, for whoever has them at hand."""

import os
from pathlib import Path


def published(name):
    """Each folder in $SHOAL_PUBLISHED that has a file called `name`."""
    root = os.environ.get("SHOAL_PUBLISHED")
    return (
        [folder for folder in sorted(Path(root).iterdir()) if (folder / name).exists()]
        if root
        else []
    )
