from typing import Any

from penstock import Receive


def drain(event: str, snapshot: Any, state: dict[str, Any]) -> Receive | None:
    """Keeps four receives in flight, and leaves the ending and failures to the standard policy."""
    return Receive(4) if snapshot.empties + snapshot.failures == 0 else None
