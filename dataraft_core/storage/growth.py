"""How far compressed bytes may unpack."""

from dataraft_core.errors import SourceError

MOST_GROWTH = 300
"""A file may unpack to so many times its size. Real tables stay far below that."""
_ALWAYS_ALLOWED = 128 << 20


def refuse_growth(label: str, unpacked: int, packed: int) -> None:
    """Raise `SourceError` if so many bytes have come of too few."""
    if unpacked > max(_ALWAYS_ALLOWED, MOST_GROWTH * packed):
        raise SourceError(
            f"{label} unpacks to {unpacked >> 20:,} MB or more, past the limit of {MOST_GROWTH} times its size. "
            "If it is right, unpack it first."
        )
