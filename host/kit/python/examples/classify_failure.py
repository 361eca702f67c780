from typing import Any


def classify_failure(failure: Any) -> str | None:
    """Return retry, throttled, backpressure, reject, fatal, or None for no opinion."""
    return "retry" if failure.code == "NoSuchKey" and failure.attempt < 5 else None
