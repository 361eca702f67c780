"""Runs schemathesis against an admin API: URL TOKEN COMPONENT."""

import sys
import urllib.request
from typing import Any

import hypothesis
import schemathesis
import yaml  # type: ignore[import-untyped]
from hypothesis import strategies
from schemathesis.specs.openapi import checks

url, token, component = sys.argv[1:]
HEADERS = {"Authorization": f"Bearer {token}"}
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
    checks.ignored_auth,
]

with urllib.request.urlopen(urllib.request.Request(f"{url}/v1/openapi.yaml", headers=HEADERS)) as reply:
    description = yaml.safe_load(reply)
with open(component, "rb") as file:
    wasm = file.read()
schema = schemathesis.openapi.from_dict(description)
schema.validate()
seen: dict[str, set[int]] = {}


def confine(case: Any, is_real: bool, name: str) -> None:
    """Replaces generated paths, so that none is touched. `is_real` also makes the request valid."""
    if isinstance(case.body, dict):
        case.body.update({"from": "sqs://b", "to": "out/b", "wait": 1})
        case.body.pop("dead_letter", None)
        case.body.pop("outputs", None)
        if is_real:
            case.body = {key: case.body[key] for key in ("from", "to", "wait", "paused", "weight") if key in case.body}
    elif is_real and case.method.upper() == "PUT":
        case.body = wasm
    if is_real and case.path_parameters:
        case.path_parameters["name"] = name


def exercise(operation: Any) -> None:
    names = strategies.sampled_from(["a", "b", "broken"] if operation.method != "delete" else ["b", "broken"])

    @hypothesis.settings(max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(hypothesis.HealthCheck))
    @hypothesis.given(operation.as_strategy(), strategies.booleans(), names)
    def call(case: Any, is_real: bool, name: str) -> None:
        confine(case, is_real, name)
        response = case.call_and_validate(base_url=url, headers=HEADERS, checks=CHECKS)
        seen.setdefault(operation.label, set()).add(response.status_code)

    call()


operations = [result.ok() for result in schema.get_all_operations()]
for each in sorted(operations, key=lambda operation: ["put", "post", "get", "delete"].index(operation.method.lower())):
    exercise(each)
print(seen)
assert len(seen) == 8 and all(min(statuses) < 300 for statuses in seen.values())
