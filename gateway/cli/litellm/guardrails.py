"""The guardrails that speak the Generic Guardrail API, and the deployments that they cover."""

from gateway.cli.litellm.backends import duration
from gateway.cli.litellm.deployments import Deployment
from gateway.cli.litellm.setting import Setting
from gateway.cli.litellm.writing import Section, without_empty
from gateway.config.values import HeaderValue, HttpUrl, Name

_CHECKS = {"pre_call": "request", "during_call": "request", "post_call": "response"}


def convert_guardrails(deployments: list[Deployment], root: Setting) -> tuple[Section, list[list[str]]]:
    """The `guardrails` section, and the names of those that cover each deployment."""
    section: Section = {}
    entries, always = {}, []
    for entry in (*root["guardrails"].items(), *root["litellm_settings"]["guardrails"].items()):
        params = entry["litellm_params"]
        if params["guardrail"].take_literal() != "generic_guardrail_api":
            entry.leave_out("Its checks will not run. A guardrail must be of the type generic_guardrail_api.")
        elif (name := entry["guardrail_name"].required().take_literal(Name)) is None or name in section:
            entry.leave_out("Its checks will not run. A guardrail needs a name of its own.")
        elif not (checks := _checks(params["mode"].required())):
            entry.leave_out("Its checks will not run. Its mode must be pre_call, during_call or post_call.")
        else:
            section[name], entries[name] = _guardrail(params, checks), entry
            always += [name] if params["default_on"].take_literal(bool) else []
    covering = [[*always, *_named(each["guardrails"], section)] for each in deployments]
    for name in section.keys() - {name for names in covering for name in names}:
        entries[name].note("Requests cannot ask for it. List it in the `guardrails` of a model or a team.")
    return section, covering


def _checks(mode: Setting) -> list[str]:
    modes = [] if isinstance(mode.content, dict) else mode.items()
    return sorted({_CHECKS[each.take().strip()] for each in modes if each.peek() in _CHECKS})


def _guardrail(params: Setting, checks: list[str]) -> Section:
    url = params["api_base"].take(HttpUrl) or "${GENERIC_GUARDRAIL_API_BASE}"
    fallback, fails = params["unreachable_fallback"], params["fail_on_error"].take_literal(bool)
    allows = fallback.take_literal() == "fail_open"
    if allows and fails is not False:
        fallback.note("Requests also pass when its answer is an error, not only when it is unreachable.")
    if not params["timeout"]:
        params.note("It has no timeout, so the gateway's short default applies. Set `timeout` if it is slow.")
    return without_empty(
        url=url,
        api_key=params["api_key"].take(HeaderValue),
        check=checks,
        timeout=duration(params["timeout"]),
        on_failure="allow" if allows or fails is False else None,
    )


def _named(listed: Setting, section: Section) -> list[str]:
    names = []
    for item in listed.items():
        if (name := item.take_literal()) in section:
            names.append(name)
        else:
            item.leave_out("It names no guardrail that was carried over.")
    return names
