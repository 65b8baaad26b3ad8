"""Where things that can be made again are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("SOM_CACHE") or user_cache_path("som-agents")).expanduser()
