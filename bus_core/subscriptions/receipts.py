"""A receipt is a delivery's token and a message's seq, in 32 hex digits. No I/O."""

import re

import numpy as np
import pyarrow as pa

from bus_core.schema import Ints

_WIDTH = 32
NONE = "0" * _WIDTH
_RECEIPT = re.compile(r"[0-9a-f]{32}")


def write(tokens: Ints, seqs: Ints) -> pa.Array:
    digits = np.column_stack([tokens, seqs]).astype(">i8").tobytes().hex().encode()
    offsets = np.arange(len(seqs) + 1, dtype=np.int32) * _WIDTH
    return pa.Array.from_buffers(
        pa.string(), len(seqs), [None, *map(pa.py_buffer, (offsets, digits))]
    )


def read(receipts: list[str]) -> tuple[Ints, Ints]:
    """Tokens and seqs. What is not a receipt is left out, and so counts as stale."""
    try:
        packed = bytes.fromhex("".join(receipts))
    except ValueError:
        packed = b""
    if set(map(len, receipts)) != {_WIDTH} or 2 * len(packed) != _WIDTH * len(receipts):
        packed = bytes.fromhex("".join(filter(_RECEIPT.fullmatch, receipts)))
    tokens, seqs = np.frombuffer(packed, ">i8").astype(np.int64).reshape(-1, 2).T
    return tokens, seqs
