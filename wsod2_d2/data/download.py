"""Fetching PASCAL VOC."""

import shutil
import tarfile
from http.client import HTTPException
from pathlib import Path

from torchvision.datasets import VOCDetection

from wsod2_d2.errors import UserError

# VOC 2012's test photos come from its evaluation server, which needs an account.
_SPLITS = {2007: ("trainval", "test"), 2012: ("trainval",)}


def download_voc(year: int, root: Path) -> Path:
    """Make `root/VOC<year>`, unless it is there already, and return it."""
    if year not in _SPLITS:
        raise UserError(f"VOC {year} cannot be downloaded. Choose 2007 or 2012.")
    target = root / f"VOC{year}"
    if all((target / "ImageSets" / "Main" / f"{split}.txt").is_file() for split in _SPLITS[year]):
        return target
    if target.exists():
        raise UserError(f"{target} exists but is incomplete. Move it away, and download again.")
    # It stays after a failure, so that a finished archive is not fetched twice.
    staging = root / f"VOC{year}.download"
    try:
        for split in _SPLITS[year]:
            VOCDetection(str(staging), str(year), split, download=True)
        (staging / "VOCdevkit" / target.name).rename(target)
    except (OSError, RuntimeError, HTTPException, tarfile.TarError) as error:
        raise UserError(
            f"VOC {year} could not be downloaded: {error}\n"
            f"Try again, or unpack a copy from elsewhere as {target}."
        ) from None
    shutil.rmtree(staging)
    return target
