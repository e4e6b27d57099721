"""Schemathesis against our own OpenAPI: no 500, and no answer outside the schema.

GENRECON_FUZZ_EXAMPLES sets how many cases each route gets.
"""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from genrecon.api.app import create_app
from genrecon.schema.limits import Limits
from tests.service_parts import WAIT, body

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
DOCUMENT = create_app("redis://127.0.0.1:1", Limits()).openapi()
SCHEMA = schemathesis.openapi.from_dict(DOCUMENT)
ROUTES = [(method.upper(), path) for path, methods in DOCUMENT["paths"].items() for method in methods]


@pytest.mark.slow
@pytest.mark.parametrize("mode", schemathesis.GenerationMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_answer_is_outside_the_schema(http, server, method, path, mode):
    ended = http.post("/reconstruct", json=body(5, "mnist-vae"), headers=WAIT | {"Idempotency-Key": __name__})
    described = DOCUMENT["paths"][path][method.lower()]
    if "requestBody" not in described and "parameters" not in described:
        mode = schemathesis.GenerationMode.POSITIVE

    @given(case=SCHEMA[path][method].as_strategy(generation_mode=mode), real=st.booleans())
    @settings(
        max_examples=int(os.environ.get("GENRECON_FUZZ_EXAMPLES", 6)),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    def fuzz(case, real):
        # Random names would stop nearly every case at a 404 or an unknown model.
        if real and path.startswith("/jobs/") and method == "GET":
            case.path_parameters["id"] = ended.json()["id"]
        if isinstance(case.body, dict) and "model" in case.body and (real or mode.value == "positive"):
            case.body["model"] = "mnist-vae"
        answer = case.call_and_validate(base_url=server.url, checks=CHECKS)
        if answer.status_code == 202:
            http.delete(answer.headers["location"][0])

    fuzz()
