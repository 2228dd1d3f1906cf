import sys
from collections.abc import Iterable
from typing import Any

from detectron2.utils import comm
from tqdm import tqdm


def progress(items: Iterable[Any] | None, title: str, total: int, **options: Any) -> tqdm:
    """A bar with the time left. It is quiet on all ranks but the first, and sparing in a log."""
    interval = 0.2 if sys.stderr.isatty() else 30
    options = {"unit": "photo", "mininterval": interval, "maxinterval": 60, **options}
    return tqdm(items, title, total, smoothing=0.05, disable=not comm.is_main_process(), **options)
