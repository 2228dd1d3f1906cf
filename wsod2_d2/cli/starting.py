"""What a command's process sets up before it imports torch."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator

from wsod2_d2 import require_libraries


@contextlib.contextmanager
def heavy_imports() -> Iterator[None]:
    """Keeps the collector from walking torch's modules, while they load and at exit."""
    # Huge pages for large tensors: on a CPU, page faults otherwise slow a VGG16 step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.disable()
    try:
        _require_libraries()
        yield
    finally:
        gc.freeze()
        gc.enable()


def _require_libraries() -> None:
    try:
        require_libraries()
    except ImportError as error:
        sys.exit(f"error: {error}")
