"""CVAT's own XML, "CVAT for images": one file with the tags and shapes of every photo."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element
from xml.parsers import expat

from wsod2_d2.data.listing import ListedPhoto, Listing, Mark, real_box, stated_frame
from wsod2_d2.data.locating import locate
from wsod2_d2.data.readers.voc import parse_xml
from wsod2_d2.data.splits import WHOLE, Splits, by_split
from wsod2_d2.errors import UserError


def read_cvat(path: Path) -> Splits:
    try:
        images = parse_xml(str(path)).findall("image")
        names = [image.attrib["name"] for image in images]
        marks = [[_mark(shape) for shape in image] for image in images]
    except KeyError as error:
        raise UserError(f"{path}: not CVAT's XML, for {error} is missing") from None
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise UserError(f"{path}: not CVAT's XML ({error})") from None
    if not images:
        raise UserError(f"{path}: no <image> in it. Export CVAT for images, or give VOC's folder.")
    subsets = [image.get("subset", WHOLE) for image in images]
    parts: dict[str, list[ListedPhoto]] = {}
    paths = locate(path, names, [subsets])
    for image, photo, own, subset in zip(images, paths, marks, subsets, strict=True):
        frame = stated_frame(image.get("height"), image.get("width"))
        parts.setdefault(subset, []).append(ListedPhoto(photo, own, frame=frame))
    return by_split({subset: partial(Listing, photos) for subset, photos in parts.items()})


def _mark(shape: Element) -> Mark:
    """Any other shape, and a rotated box, gives its tag alone."""
    name = shape.attrib["label"]
    if shape.tag == "box" and not float(shape.get("rotation", 0)):
        return Mark(name, real_box(*(float(shape.attrib[x]) for x in ("xtl", "ytl", "xbr", "ybr"))))
    if shape.tag == "polygon":
        values = [float(value) for value in shape.attrib["points"].replace(";", ",").split(",")]
        xs, ys = values[0::2], values[1::2]
        return Mark(name, real_box(min(xs), min(ys), max(xs), max(ys)))
    return Mark(name)
