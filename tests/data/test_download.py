from urllib.error import URLError

import pytest
from data.sources import put

from wsod2_d2.data.download import download_voc
from wsod2_d2.errors import UserError

FETCH = "torchvision.datasets.voc.download_and_extract_archive"


@pytest.mark.parametrize(("year", "splits"), [(2007, ["test", "trainval"]), (2012, ["trainval"])])
def test_download_leaves_the_set_alone_in_its_folder(year, splits, tmp_path, monkeypatch):
    fetched = []

    def fetch(url, root, filename, md5):
        fetched.append("test" if "VOCtest" in url else "trainval")
        put(tmp_path / root / f"VOCdevkit/VOC{year}/ImageSets/Main/{fetched[-1]}.txt", "a\n")

    monkeypatch.setattr(FETCH, fetch)
    for _ in range(2):
        assert [download_voc(year, tmp_path)] == list(tmp_path.iterdir())
    assert sorted(fetched) == splits
    assert sorted(path.stem for path in tmp_path.glob(f"VOC{year}/ImageSets/Main/*")) == splits


def test_failures_are_messages(tmp_path, monkeypatch):
    def fetch(*arguments, **options):
        raise URLError("no route")

    monkeypatch.setattr(FETCH, fetch)
    with pytest.raises(UserError, match="no route"):
        download_voc(2007, tmp_path)
    put(tmp_path / "VOC2007/mine.txt", "")
    with pytest.raises(UserError, match="incomplete"):
        download_voc(2007, tmp_path)
