"""The keys under WSOD.DATA: how photos and their tags are read."""

from detectron2.config import CfgNode


def data_keys() -> CfgNode:
    data = CfgNode()
    # Folders or tags that mark photos with no object.
    data.NEGATIVES = ()
    # Names such as "background" that really are a class.
    data.KEEP_CLASSES = ()
    # Stop before training if tags alone cannot teach a class.
    data.CHECK_TAGS = True
    # Leave out photos that are missing or cannot be decoded, and list them in skipped.json.
    data.SKIP_BAD_PHOTOS = False
    return data
