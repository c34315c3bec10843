"""Where the published board is installed. It stands alone, so that reading one of its files loads little else."""

from importlib.resources import files
from pathlib import Path


def published_folder() -> Path:
    return Path(str(files("rlzoo.leaderboard")))
