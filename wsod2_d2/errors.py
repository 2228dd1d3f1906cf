import errno


class UserError(Exception):
    """A mistake that the user can mend. Commands print its message, with no traceback."""


class CacheFull(Exception):
    """Holds the cache's folder. Not a UserError, which would be blamed on the photo in hand."""


def is_full_disk(error: object) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def printable(text: str) -> str:
    """Control characters in a user's text would act on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listed(title: str, items: list[str]) -> str:
    return "\n  ".join([title, *map(printable, items)])
