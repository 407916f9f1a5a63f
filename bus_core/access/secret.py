"""A token's secret."""

import hashlib
import secrets


def new_secret() -> str:
    return f"bus_{secrets.token_hex(24)}"


def digest(secret: str) -> bytes:
    """A secret is random and long, so it needs neither salt nor a slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
