import json

import pytest

from gateway.core.errors import GatewayError
from gateway.core.usage import Usage
from gateway.telemetry.telemetry import Telemetry


@pytest.fixture
def lines(capfd):
    async def written_for(*records, is_on=True):
        telemetry = Telemetry(access_log=is_on)
        for each in records:
            telemetry.finish(each, telemetry.begin(each.operation, {}))
        await telemetry.close()
        return capfd.readouterr().out.splitlines()

    return written_for


async def test_one_line_for_each_request_while_the_log_is_on(record, lines):
    assert await lines(record(), is_on=False) == []
    (line,) = map(json.loads, await lines(record(key="team", usage=Usage(9, 0), attempts=2, cost=0.5)))
    assert line.pop("time")
    assert line == {
        "request_id": "r1",
        "key": "team",
        "route": "/v1/chat/completions",
        "status": 200,
        "model": "m",
        "backend": "b",
        "attempts": 2,
        "duration_ms": 1000,
        "input_tokens": 9,
        "output_tokens": 0,
        "cost_usd": 0.5,
    }


async def test_a_model_name_cannot_forge_a_line(record, lines):
    name = '"}\n{"status":200,"model":"%s\r\x1b[2J\u2028\x85\ud800'
    (line,) = await lines(record(original_model=name + "x" * 9000, status=404))
    assert line.isascii() and line.isprintable() and len(line) < 600
    assert json.loads(line)["model"].startswith(name)


@pytest.mark.parametrize(("code", "logged"), [("invalid_request", "invalid_request"), ("my secret", None)])
async def test_an_error_shows_as_its_code_alone(record, lines, code, logged):
    error = GatewayError(400, "Cannot read 'my secret'", code=code, fault="status")
    (line,) = await lines(record(status=400, error=error))
    assert "secret" not in line
    assert json.loads(line).get("error") == logged
