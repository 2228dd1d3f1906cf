"""The keys under WSOD.DATA: how photos and their tags are read."""

from detectron2.config import CfgNode


def data_keys() -> CfgNode:
    data = CfgNode()
    # Folders or tags that mark photos with no object.
    data.NEGATIVES = ()
    # Names such as "background" that really are a class.
    data.KEEP_CLASSES = ()
    # A table's column that names the photo.
    data.PHOTO_COLUMN = ""
    # A table's columns whose cells hold tags.
    data.TAG_COLUMNS = ()
    # A table's columns that are each a class, with a count or a yes or no in their cells.
    data.CLASS_COLUMNS = ()
    # A table's columns that mean nothing for the tags.
    data.IGNORE_COLUMNS = ()
    # "COLUMN=VALUE": in such rows, the tag is not in the photo.
    data.ABSENT_IF = ()
    # What parts the tags in a cell. By default, commas, semicolons, bars and line breaks do.
    data.TAG_SEPARATOR = ""
    # Which of several nested folders names the class: 1 is the outermost. 0 is not to say.
    data.CLASS_LEVEL = 0
    # Read no true boxes.
    data.TAGS_ONLY = False
    # Stop before training if tags alone cannot teach a class.
    data.CHECK_TAGS = True
    # Leave out photos that are missing or cannot be decoded, and list them in skipped.json.
    data.SKIP_BAD_PHOTOS = False
    return data
