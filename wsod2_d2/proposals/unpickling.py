"""Pickles of arrays and plain containers, loaded without running anything that they name."""

import math
import pickle
import re
from collections import OrderedDict
from typing import IO, Any, ClassVar

import numpy as np


class _Dtype:
    """Stands in for numpy's, whose pickled state could pass raw bytes off as object pointers."""

    def __init__(self, code: str, *_flags: Any) -> None:
        if not re.fullmatch(r"[biufSUO]\d+", code):
            raise pickle.UnpicklingError(f"it holds an array of type {code}")
        self.real = np.dtype("O" if code.startswith("O") else code)

    def __setstate__(self, state: tuple) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, is_fortran, data = state
        if len(data) != math.prod(map(int, shape)) * (dtype.real.hasobject or dtype.real.itemsize):
            raise pickle.UnpicklingError("an array does not have the size that it states")
        super().__setstate__((1, shape, dtype.real, is_fortran, data))


def _empty_array(*_arguments: Any) -> _Array:
    return _Array(0)


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> _Array:
    flat = np.frombuffer(bytes(memoryview(data)), dtype.real).view(_Array)
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


def _scalar(dtype: _Dtype, data: str | bytes) -> Any:
    return np.frombuffer(_bytes(data) if isinstance(data, str) else data, dtype.real).item()


def _bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


_STAND_INS = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # only ever an argument
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _bytes,
    "__builtin__.bytes": _bytes,
    "collections.OrderedDict": OrderedDict,
    "detectron2.structures.boxes.BoxMode": int,
}


# The one in Python: the one in C reserves whatever memory a damaged file asks for.
class _Unpickler(pickle._Unpickler):
    dispatch: ClassVar[dict] = {
        **pickle._Unpickler.dispatch,
        pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]],
    }

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, and only arrays and plain containers are loaded"
            )
        return _STAND_INS[key]


def load_plain(file: IO[bytes]) -> Any:
    return _Unpickler(file, encoding="latin1").load()  # latin1 is how Python 2 stored arrays
