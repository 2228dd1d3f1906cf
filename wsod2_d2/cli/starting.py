"""What a command's process sets up before it imports torch."""

import contextlib
import gc
import os
from collections.abc import Iterator


@contextlib.contextmanager
def heavy_imports() -> Iterator[None]:
    """The collector spends most of a second on torch's modules, while they load and at exit."""
    # Huge pages for large tensors: on a CPU, page faults are otherwise a sixth of a VGG16 step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
