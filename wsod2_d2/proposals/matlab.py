"""MATLAB files, parsed in a process of their own: a damaged one can crash SciPy's parser."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_VARIABLES = ["boxes", "scores", "boxScores", "images"]


@contextmanager
def mat_loader() -> Iterator[Callable[[Path], dict[str, Any]]]:
    """A function from a file to its variables, which raises ValueError for a bad file."""
    # Here, so that the child starts without this package.
    from wsod2_d2.proposals.unpickling import load_plain

    command = [sys.executable, "-P", "-W", "ignore", __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:

        def load(path: Path) -> dict[str, Any]:
            assert child.stdin and child.stdout
            pickle.dump(str(path), child.stdin)
            child.stdin.flush()
            try:
                answer = load_plain(child.stdout)
            except EOFError:
                answer = "it is damaged"
            if isinstance(answer, str):
                raise ValueError(answer)
            return answer

        try:
            yield load
        finally:
            child.kill()


def _answer(path: str) -> dict[str, Any] | str:
    import scipy.io

    try:
        content = scipy.io.loadmat(path, appendmat=False, variable_names=_VARIABLES)
    except NotImplementedError:
        return "it is in MATLAB's -v7.3 format; save it with -v7"
    except Exception as error:
        return str(error) or type(error).__name__
    return {name: content[name] for name in _VARIABLES if name in content}


if __name__ == "__main__":
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        pickle.dump(_answer(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
