"""PyArrow loads pandas wherever it is installed, which costs half a second and tens of MB."""

import sys


class _Finder:
    def find_spec(self, fullname: str, *_: object, **__: object) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(fullname)


def keep_pandas_out() -> None:
    """For our own processes that have no use for it; never for a user's."""
    sys.meta_path.insert(0, _Finder())
