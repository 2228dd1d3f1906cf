"""Data sets that others have registered in Detectron2's catalogues."""

from dataclasses import replace
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from wsod2_d2.data.listing import Box, ListedPhoto, Listing, Mark, real_box, stated_frame
from wsod2_d2.data.readers.voc import read_voc_split
from wsod2_d2.data.records import Record, is_ignored
from wsod2_d2.errors import UserError


def read_registered(name: str) -> Listing:
    """Classes keep their registered numbers, which the user's other code relies on."""
    metadata = MetadataCatalog.get(name)
    if metadata.get("dirname") and metadata.get("split"):
        # From register_pascal_voc, whose loader drops the difficult flag.
        root = Path(metadata.dirname)
        listing = read_voc_split(root, root / "ImageSets" / "Main" / f"{metadata.split}.txt")
    else:
        items = DatasetCatalog.get(name)  # first: a COCO set names its classes as it loads
        classes = metadata.get("thing_classes")
        if not classes:
            raise UserError(f"Name the classes: MetadataCatalog.get({name!r}).thing_classes = ...")
        listing = Listing([_photo(name, index, item, classes) for index, item in enumerate(items)])
    ap_rule = "11-point" if metadata.get("year") == 2007 else listing.ap_rule
    return replace(listing, ap_rule=ap_rule, classes=metadata.get("thing_classes", ()))


def _photo(name: str, index: int, item: Record, classes: list[str]) -> ListedPhoto:
    def named(number: int) -> str:
        if not 0 <= number < len(classes):
            raise ValueError(f"class {number} is not from 0 to {len(classes) - 1}")
        return classes[number]

    try:
        marks = [Mark(named(tag)) for tag in item.get("tags", ())]
        marks += [
            Mark(named(thing["category_id"]), _box(thing), is_ignored(thing))
            for thing in item.get("annotations", ())
        ]
        frame = stated_frame(item.get("height"), item.get("width"))
        return ListedPhoto(str(item["file_name"]), marks, item.get("image_id", index), frame)
    except KeyError as error:
        raise UserError(f"{name}, record {index}: {error} is missing") from None
    except (ValueError, TypeError) as error:
        raise UserError(f"{name}, record {index} ({item.get('file_name')}): {error}") from None


def _box(thing: Record) -> Box | None:
    if thing.get("bbox") is None or not len(thing["bbox"]):
        return None
    box = [float(value) for value in thing["bbox"]]
    mode = BoxMode(thing.get("bbox_mode", BoxMode.XYXY_ABS))
    return real_box(*BoxMode.convert(box, mode, BoxMode.XYXY_ABS))
