"""What one photo costs to prepare, and what it takes in the cache.

DETECTRON2_DATASETS=... OMP_NUM_THREADS=1 ./run python benchmarks/sizing.py
"""

import tempfile
from pathlib import Path

from paths.measuring import config, cost, some_records

from wsod2_d2.data.cache import Cache
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.models import new_model
from wsod2_d2.recipes.preparing import cache_frozen_features, prepare
from wsod2_d2.tables import table

_PHOTOS = 100


def per_photo(name: str) -> tuple[str, float, float]:
    def fill(records: list[dict[str, object]]) -> None:
        prepare(cfg, records, [], Path(folder))
        if model.frozen:
            cache_frozen_features(model.frozen, mapper, records, workers=0)

    first, *others = some_records(_PHOTOS + 1)
    with tempfile.TemporaryDirectory() as folder:
        cfg = config(name, "WSOD.CACHE_DIR", folder)
        model = new_model(cfg)
        mapper = build_mapper(cfg, [model], is_train=True)
        fill([first])
        seconds = cost(lambda: fill(others), 1).seconds
        size = sum(size for _, size in Cache(Path(folder)).usage().values())
    return name, 1000 * seconds / _PHOTOS, size / 1e3 / (_PHOTOS + 1)


if __name__ == "__main__":
    rows = map(per_photo, ("wsod2_voc", "zldn_voc", "fast"))
    print(table(("config", "ms a photo", "kB a photo"), rows, decimals=0))
