"""How large a log may be."""

MAX_ROWS = 5_000_000
MAX_VALUES = 100_000_000
MAX_BYTES = 500_000_000


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that is too large, before any work is spent on it."""
    if rows > MAX_ROWS or rows * columns > MAX_VALUES:
        raise ValueError(
            f"The log has {rows:,} rows of {columns:,} columns; the limit is {MAX_ROWS:,} rows and {MAX_VALUES:,} values. "
            "Use fewer episodes or fewer columns."
        )
