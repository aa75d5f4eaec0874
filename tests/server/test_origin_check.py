import pytest

from tests.support.gateway import one_backend
from tests.support.openai_backend import says


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
    ],
)
async def test_without_keys_a_foreign_page_is_refused(backend, gateway, headers, status):
    url = (await backend(says())).url
    running = await gateway(one_backend(url))
    keyed = await gateway(one_backend(url, keys={"team": {"key": "team-key"}}))
    assert (await running.chat(headers=headers)).status == status
    assert (await keyed.chat("team-key", headers)).status == 200
