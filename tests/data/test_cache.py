import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from wsod2_d2.data.cache import Cache
from wsod2_d2.data.images import Photo
from wsod2_d2.loading.precomputed import Precomputed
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


def test_readers_see_only_whole_entries_while_others_write(tmp_path):
    entry = Cache(tmp_path).entry("kind", "settings", "digest")
    entry.write({"values": np.zeros(50_000)})

    def write_then_read(value):
        entry.write({"values": np.full(50_000, value)})
        return np.ptp(entry.read()["values"])

    assert not any(ThreadPoolExecutor(4).map(write_then_read, range(40)))
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [entry.path]
