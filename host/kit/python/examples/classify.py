import json
from typing import Any

from penstock import Object


def classify_message(message: Any) -> list[Object] | None:
    """Reads messages such as {"bucket":"logs","key":"a.gz"}, and has no opinion on others."""
    try:
        body = json.loads(message.body)
        return [Object(body["bucket"], body["key"])]
    except (ValueError, KeyError, TypeError):
        return None
