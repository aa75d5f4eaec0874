from datetime import datetime

import pytest

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery
from tests.support.tokenizers import with_template


@pytest.fixture
def render(tmp_path):
    query = ChatQuery(messages=[{"role": "user", "content": "Hi"}])
    return lambda template: with_template(template, tmp_path).render(query)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{% generation %}a{% endgeneration %}b", "ab"),
        (
            "{% for n in range(9) %}{% if n == 1 %}{% continue %}"
            "{% elif n == 3 %}{% break %}{% endif %}{{ n }}{% endfor %}",
            "02",
        ),
        (
            "{{ {'b': 'é', 'a': 1} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')) }}",
            '{"a":1,"b":"\\u00e9"}',
        ),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        (
            "{% set a = '<' %}{{ a + a + (a | safe) + a }}{{ [1] + [a] + [] }}{{ 1 + 2 + 3 }}",
            "&lt;&lt;<&lt;[1, '<']6",
        ),
        ("  {% if true %}\nx\n  {% endif %}\n", "x\n"),
        ("{{ {'items': 1}.items() | list }}{{ '-' * 3 }}", "[('items', 1)]---"),
        ("{{ bos_token }}{{ eos_token }}", "<|im_start|><|im_end|>"),
    ],
)
def test_the_dialect(render, template, expected):
    assert render(template) == expected


def test_a_template_can_read_the_date(render):
    before = datetime.now().year
    assert before <= int(render("{{ strftime_now('%Y') }}")) <= datetime.now().year


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ 1 + messages }}", "TypeError"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages[0].__class__.__name__ }}", "unsafe"),
        ("{% for m in messages %}{{ loop._iterator.x }}{% endfor %}", "unsafe"),
        ("{% include 'other.jinja' %}", "no loader"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "ran for more than",
        ),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(50) }}", "ran for more than"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError"),
        (
            "{% for a in range(100) %}{{ range(99999) | map('string') | join }}{% endfor %}",
            "ran for more than",
        ),
        (
            "{% set n = namespace(v=range(99999) | list) %}{% for a in range(250) %}{% set n.v = [n.v] %}"
            "{% endfor %}{{ n.v | tojson(indent=4) }}",
            "ran for more than|too large",
        ),
        ("{% macro f(s) %}{{ f(s + s + s) }}{% endmacro %}{{ f([1]) }}", "too large"),
        ("{{ 'x' * 2000000 }}", "too large"),
        ("{{ 9 ** 9999 }}", "too large"),
        (
            "{% set n = namespace(s=[1]) %}{% for a in range(22) %}{% set n.s = n.s + n.s %}{% endfor %}",
            "too large",
        ),
        ("{% set s = 'x' * 1000000 %}{% for a in range(200) %}{{ s }}{% endfor %}", "too large"),
    ],
)
def test_a_failing_or_runaway_template_is_a_400(render, template, cause):
    with pytest.raises(GatewayError, match=cause) as caught:
        render(template)
    assert caught.value.status == 400
