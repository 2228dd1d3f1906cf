"""The one cache: arrays derived from a photo, shared between runs and safe between processes."""

import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from wsod2_d2.data.files import replacing
from wsod2_d2.errors import CacheFull, is_full_disk

Arrays = dict[str, np.ndarray]


def cache_root(configured: str = "") -> Path:
    default = Path(os.getenv("XDG_CACHE_HOME") or "~/.cache") / "wsod2_d2" / "derived"
    return Path(configured or os.getenv("WSOD2_CACHE") or default).expanduser()


def pack(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(a, order="C") for name, a in arrays.items()})


@dataclass(frozen=True)
class Entry:
    """One file of the cache. zlib's checksum tells a damaged one from a sound one."""

    path: Path
    compressible: bool

    def read(self) -> Arrays | None:
        try:
            return safetensors.numpy.load(zlib.decompress(self.path.read_bytes()))
        except (FileNotFoundError, zlib.error):
            return None

    def write(self, arrays: Arrays) -> None:
        try:
            with replacing(self.path, durable=False) as file:
                file.write(zlib.compress(pack(arrays), int(self.compressible)))
        except OSError as error:
            if is_full_disk(error):
                _, _, _, root, *_ = self.path.parents
                raise CacheFull(root) from None
            raise

    def get(self, make: Callable[[], Arrays]) -> Arrays:
        arrays = self.read()
        if arrays is None:
            arrays = make()
            self.write(arrays)
        return arrays


@dataclass(frozen=True)
class Cache:
    root: Path

    def entry(self, kind: str, settings: str, key: str, *, compressible: bool = True) -> Entry:
        """The entry that `settings` made from the photo with this `Photo.cache_key`."""
        variant = hashlib.sha256(settings.encode()).hexdigest()[:16]
        return Entry(self.root / kind / variant / key[:2] / key, compressible)

    def usage(self) -> dict[str, tuple[int, int]]:
        """The number of entries and their bytes, by kind."""
        sizes = defaultdict(list)
        for path in self._files():
            sizes[path.parents[2].name].append(path.stat().st_size)
        return {kind: (len(found), sum(found)) for kind, found in sorted(sizes.items())}

    def clear(self) -> None:
        for path in self._files():
            path.unlink(missing_ok=True)

    def _files(self) -> Iterator[Path]:
        """Only what has the shape of an entry, in case the root holds a user's files too."""
        return self.root.glob(f"*/{'[0-9a-f]' * 16}/{'[0-9a-f]' * 2}/*")
