"""How a command's process ends: with a line of text, for all that is not a fault of ours."""

import contextlib
import errno
import logging
import signal
import sys
import threading
from collections.abc import Iterator

from detectron2.utils import comm

from wsod2_d2.errors import UserError

INTERRUPTED = 130  # the shell's exit status for Ctrl-C


class _ReportedElsewhere(logging.Filter):
    """Detectron2's loop logs a traceback for any exception that passes through it."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not record.exc_info


def _is_full_disk(error: object) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _report_thread(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread hands its error on to the trainer."""
    if not _is_full_disk(failure.exc_value):
        threading.__excepthook__(failure)


@contextlib.contextmanager
def as_command() -> Iterator[None]:
    """Log to the terminal, and end a user's mistake or an interruption with a line of text."""
    package = logging.getLogger("wsod2_d2")
    package.setLevel(logging.INFO if comm.is_main_process() else logging.WARNING)
    package.handlers, package.propagate = [logging.StreamHandler()], False
    logging.getLogger("detectron2.engine.train_loop").filters = [_ReportedElsewhere()]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.excepthook = _report_thread
    try:
        yield
    except UserError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if _is_full_disk(error):
            sys.exit("error: the disk is full. Nothing saved is lost: make room, then --resume.")
        if error.filename:
            sys.exit(f"error: {error.filename}: {error.strerror}")
        raise
    except KeyboardInterrupt:
        print("Stopped. Training goes on from here with --resume.", file=sys.stderr)
        sys.exit(INTERRUPTED)
