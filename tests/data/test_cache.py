import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from wsod2_d2.data.cache import Cache
from wsod2_d2.data.images import Photo
from wsod2_d2.loading.precomputed import Precomputed
from wsod2_d2.ops.boxes import View
from wsod2_d2.proposals.methods import Proposer


def test_entries_follow_the_content_and_the_settings(scenes, tmp_path):
    def entries(path, count):
        Precomputed(Proposer(count=count), cache=Cache(tmp_path / "cache")).proposals(Photo(path))
        return Cache(tmp_path / "cache").usage()["proposals"][0]

    original = scenes / "JPEGImages" / "val_0000.jpg"
    copy = shutil.copy(original, tmp_path / "copy.jpg")
    assert [entries(original, 5), entries(copy, 5), entries(copy, 6)] == [1, 1, 2]
    Image.open(original).rotate(180).save(copy)
    assert entries(copy, 6) == 3


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [("a.jpg", "u1", 3), ("a.png", "u1", 1), ("a.png", "u2", 1), ("a.png", "u2", 3)]
    + [("a.tif", "u1", 3), ("a.tif", "u2", 3), ("a.tif", "i4", 1), ("a.tif", "f4", 1)],
)
def test_entries_under_the_files_digest_serve_8_bit_photos_only(name, dtype, channels, tmp_path):
    """Version 0.2.0 kept there what it made from a deep photo's blank pixels."""
    cv2.imwrite(tmp_path / name, np.arange(64 * channels).reshape(8, 8, -1).astype(dtype))
    photo, cache, proposer = Photo(tmp_path / name), Cache(tmp_path / "cache"), Proposer(count=5)
    cache.entry("proposals", proposer.settings, photo.digest).write({"stored": np.ones(1)})
    cache.entry("features", "net", f"{photo.digest}-8x8").write({"stored": np.ones(1)})
    precomputed, reused = Precomputed(proposer, cache=cache), dtype == "u1"
    assert precomputed.has_proposals(photo) == reused
    assert ("stored" in precomputed.proposals(photo)) == reused
    assert precomputed.frozen_entry(photo, View((8, 8), (8, 8)), "net").path.exists() == reused


def test_readers_see_only_whole_entries_while_others_write(tmp_path):
    entry = Cache(tmp_path).entry("kind", "settings", "digest")
    entry.write({"values": np.zeros(50_000)})

    def write_then_read(value):
        entry.write({"values": np.full(50_000, value)})
        return np.ptp(entry.read()["values"])

    assert not any(ThreadPoolExecutor(4).map(write_then_read, range(40)))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [entry.path]
