"""How a command's process ends: with a line of text, for all that is not a fault of ours."""

import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Iterator

from detectron2.utils import comm

from wsod2_d2.errors import CacheFull, UserError, is_full_disk

INTERRUPTED = 130  # the shell's exit status for Ctrl-C


class _ReportedElsewhere(logging.Filter):
    """Detectron2's loop logs a traceback for any exception that passes through it."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not record.exc_info


def _report_thread(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread hands its error on to the trainer."""
    if not is_full_disk(failure.exc_value):
        threading.__excepthook__(failure)


@contextlib.contextmanager
def as_command(*, resumes: bool = True) -> Iterator[None]:
    """Log to the terminal, and end a user's mistake or an interruption with a line of text.

    `resumes` says whether the command has --resume.
    """
    advice = " Nothing saved is lost: go on with --resume." if resumes else ""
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
    except CacheFull as error:
        # From a loader's worker, the folder comes at the end of a traceback.
        folder = str(error).rpartition(f"{CacheFull.__name__}: ")[2].strip()
        sys.exit(
            f"error: the disk is full where the cache is, in {folder}. Make room, as with "
            f"`wsod2 cache --clear`, or move it with WSOD2_CACHE or WSOD.CACHE_DIR.{advice}"
        )
    except OSError as error:
        if is_full_disk(error):
            sys.exit(f"error: the disk is full. Make room.{advice}")
        if error.filename:
            sys.exit(f"error: {error.filename}: {error.strerror}")
        raise
    except KeyboardInterrupt:
        print(f"Stopped.{advice}", file=sys.stderr)
        sys.exit(INTERRUPTED)
