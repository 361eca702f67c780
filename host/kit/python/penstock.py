"""What a plugin sees of penstock. It runs under plain Python too."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any


class Verdict(Enum):
    """What `transform` returns, unless it returns new records."""

    KEEP = 0
    DROP = 1


KEEP, DROP = Verdict.KEEP, Verdict.DROP


@dataclass(slots=True)
class Record:
    """Set `route` or `key` to label it, or the records that take its place."""

    body: bytes
    source: str = "-"
    index: int = 0
    route: str | None = None
    key: bytes | str | None = None

    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Object:
    """`classify_message` returns a list of these, `BODY`, `Skip`, or None for no opinion."""

    bucket: str
    key: str
    version: str | None = None
    format: str | None = None


@dataclass
class Skip:
    reason: str


BODY = "body"


@dataclass
class Receive:
    """`drain` returns this, `Pause`, `End`, or None for no opinion."""

    in_flight: int
    wait_seconds: int = 1


@dataclass
class Pause:
    milliseconds: int


@dataclass
class End:
    reason: str


def _to_stderr(level: str, message: str) -> None:
    print(f"{level}: {message}", file=sys.stderr)


write_log: Callable[[str, str], None] = _to_stderr


def log(message: object, level: str = "info") -> None:
    """The levels are error, warn, info and debug."""
    write_log(level, str(message))
