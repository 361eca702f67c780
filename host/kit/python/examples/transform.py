from typing import Any

from penstock import Record


def transform(record: Record) -> Any:
    """Return KEEP, DROP, a new record or a list of them. An exception rejects the record."""
    return {**record.json(), "seen": True}
