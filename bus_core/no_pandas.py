"""PyArrow loads pandas wherever it is installed, which costs half a second and tens of MB."""

import sys
from collections.abc import Callable


class _Finder:
    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname)


def keep_pandas_out() -> Callable[[], None]:
    """For our own processes, never a user's. Returns what undoes it."""
    sys.meta_path.insert(0, finder := _Finder())
    return lambda: sys.meta_path.remove(finder)
