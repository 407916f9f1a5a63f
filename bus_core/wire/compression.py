"""HTTP's content codings."""

import pyarrow as pa

from bus_core.errors import InvalidRequestError, TooLargeError, UnsupportedEncodingError
from bus_core.units import format_size

OFFERED = ("zstd", "gzip")
# Arrow's gzip reader also takes the zlib format, which HTTP calls deflate.
_READERS = {"zstd": "zstd", "gzip": "gzip", "x-gzip": "gzip", "deflate": "gzip"}
_STEP = 1 << 20


def compress(body: bytes, coding: str) -> bytes:
    packed: bytes = pa.Codec(coding, compression_level=1).compress(body, asbytes=True)
    return packed


def too_large(most: int) -> TooLargeError:
    return TooLargeError(
        f"Unpacked, the body is larger than max_request_size ({format_size(most)}). "
        "Send it in parts."
    )


def decompress(body: bytes, coding: str, most: int) -> bytes:
    """Stops as soon as there are more than `most` bytes."""
    if coding not in _READERS:
        raise UnsupportedEncodingError(f"Content-Encoding {coding!r} is unknown; use gzip or zstd.")
    parts, size = [], 0
    try:
        with pa.CompressedInputStream(pa.BufferReader(body), _READERS[coding]) as stream:
            while part := stream.read(_STEP):
                if (size := size + len(part)) > most:
                    raise too_large(most)
                parts.append(part)
    except (pa.ArrowException, OSError) as error:
        raise InvalidRequestError(
            f"The body is not {coding}, as Content-Encoding says: {str(error).rstrip('.')}. "
            "Nothing was stored."
        ) from None
    return b"".join(parts)
