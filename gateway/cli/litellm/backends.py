"""The backends that the deployments need. Those with the same settings share one."""

import re
from collections import Counter
from itertools import count
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field

from gateway.cli.litellm.deployments import Deployment
from gateway.cli.litellm.providers import FOUNDRY
from gateway.cli.litellm.setting import Setting
from gateway.cli.litellm.writing import Section, without_empty
from gateway.config.values import HeaderValue, HttpUrl, PositiveInt, SentHeaderName, UrlComponent
from gateway.core.patterns import is_pattern

_Seconds = Annotated[float, Field(ge=0.001, le=10**9)]
_ROUTE = re.compile(r"(/(chat/completions|completions|embeddings|responses|rerank|v1/messages))?/*$")
_AZURE_ROUTE = re.compile(r"/openai(/deployments/.*|/v1)?$|^/models$")


def convert_backends(deployments: list[Deployment], root: Setting) -> tuple[Section, list[str]]:
    """The `backends` section, and the name of each deployment's backend."""
    distinct: list[tuple[Deployment, Section]] = []
    positions = []
    for deployment in deployments:
        backend = _backend(deployment, root)
        known = [other for _, other in distinct]
        # LiteLLM's limits are each deployment's own, so a backend with limits is never shared.
        if _is_limited(backend) or backend not in known:
            positions.append(len(distinct))
            distinct.append((deployment, backend))
        else:
            positions.append(known.index(backend))
    names = _names(distinct)
    section = {name: backend for name, (_, backend) in zip(names, distinct, strict=True)}
    return section, [names[position] for position in positions]


def duration(setting: Setting) -> str | None:
    seconds: str | float | None = setting.take(_Seconds)
    return f"{round(seconds, 3):.15g}s" if isinstance(seconds, float) else seconds


def _backend(deployment: Deployment, root: Setting) -> Section:
    router, kind = root["router_settings"], deployment.provider.type
    url = _url(deployment, root["environment_variables"])
    timeout = deployment["timeout"] or deployment["request_timeout"]
    concurrent = deployment["max_parallel_requests"] or router["default_max_parallel_requests"]
    only_responses = deployment.speaks_openai and "responses" in (deployment.route, deployment.mode)
    return without_empty(
        type=kind,
        url=url,
        **_vertex(deployment) if kind == "vertex" else _bedrock(deployment) if kind == "bedrock" else {},
        api_key=_api_key(deployment, url),
        api_version=_api_version(deployment) if kind == "azure" else None,
        apis=["responses"] if only_responses and kind != "vllm" else None,
        headers=_headers(deployment),
        timeouts=without_empty(
            first_byte=duration(timeout or root["litellm_settings"]["request_timeout"] or router["timeout"]),
            idle=duration(deployment["stream_timeout"] or router["stream_timeout"]),
        ),
        max_concurrent=concurrent.take(PositiveInt),
        limits=without_empty(
            requests_per_minute=deployment.limit("rpm").take(PositiveInt),
            tokens_per_minute=deployment.limit("tpm").take(PositiveInt),
        ),
    )


def _url(deployment: Deployment, environment: Setting) -> str | None:
    provider = deployment.provider
    base = deployment.base
    if provider.type == "bedrock":
        base = base or deployment["aws_bedrock_runtime_endpoint"]
    if not base:
        variable = f"{provider.variables}_API_BASE"
        if variable in environment or (provider.is_self_hosted and not provider.url):
            return f"${{{variable}}}{provider.path}"
        return f"${{{variable}:-{provider.url}}}" if provider.is_self_hosted else provider.url

    url = urlsplit(str(base.take(HttpUrl)))
    path, query = _ROUTE.sub("", url.path, count=1), url.query
    if provider.type == "azure":
        path = _AZURE_ROUTE.sub("", path)
        query = "&".join(each for each in query.split("&") if not each.startswith("api-version="))
    if provider is FOUNDRY:
        base.note("The gateway calls the resource's /openai/v1. The URL must not end with /models.")
    elif base.is_variable and provider.path:
        base.note(f"{provider.path} is added to it, so the variable must not end with that.")
    elif provider.type == "openai" and not (base.is_variable or provider.path or path):
        base.note("The gateway adds /v1 to a URL that has no path.")
    if not path.endswith((provider.path, "/v1")):
        path += provider.path
    return url._replace(path=path, query=query).geturl()


def _api_key(deployment: Deployment, url: str | None) -> Any:
    provider = deployment.provider
    if provider.type == "vertex":
        return None
    if deployment["api_key"] or provider.type == "bedrock":
        return deployment["api_key"].take(HeaderValue)
    is_optional = provider.is_self_hosted or url != provider.url
    return f"${{{provider.variables}_API_KEY{':-' if is_optional else ''}}}"


def _api_version(deployment: Deployment) -> Any:
    if deployment.provider is FOUNDRY:
        deployment["api_version"].leave_out("The resource's /openai/v1 takes no version.")
        return None
    in_url = re.search(r"[?&]api-version=(\w[\w.-]*)", deployment.base.peek(), re.ASCII)
    return in_url[1] if in_url else deployment["api_version"].take(UrlComponent)


def _vertex(deployment: Deployment) -> Section:
    project = deployment["vertex_project"] or deployment["vertex_ai_project"]
    region = deployment["vertex_location"] or deployment["vertex_ai_location"]
    if deployment.model == "*":
        deployment["model"].note("It serves Google's models. Claude needs a backend with `api: anthropic`.")
    return {
        "project": project.take(UrlComponent) or "${VERTEXAI_PROJECT}",
        "region": region.take(UrlComponent) or "${VERTEXAI_LOCATION:-us-central1}",
        "api": "anthropic" if "claude" in deployment.model else None,
    }


def _bedrock(deployment: Deployment) -> Section:
    return {
        "region": deployment["aws_region_name"].take(UrlComponent) or "${AWS_REGION}",
        "api": "anthropic" if deployment.route == "invoke" and "claude" in deployment.model else None,
    }


def _headers(deployment: Deployment) -> Section:
    headers: Section = {}
    if deployment.provider.type == "openai" and deployment["organization"]:
        headers["openai-organization"] = deployment["organization"].take(HeaderValue)
    for header in (
        *deployment["extra_headers"].entries().values(),
        *deployment["headers"].entries().values(),
    ):
        if header and (name := header.check_key(SentHeaderName)) and name.lower() not in headers:
            headers[name.lower()] = header.take(HeaderValue)
    return headers


def _is_limited(backend: Section) -> bool:
    return "limits" in backend or "max_concurrent" in backend


def _names(backends: list[tuple[Deployment, Section]]) -> list[str]:
    """Each is named for its provider. Where a provider has several, what sets them apart is added."""
    stems = [_stem(deployment) for deployment, _ in backends]
    sharing, names = Counter(stems), list[str]()
    for stem, (deployment, backend) in zip(stems, backends, strict=True):
        detail = _detail(deployment, backend) if sharing[stem] > 1 else ""
        wanted = "-".join(dict.fromkeys(re.findall(r"[a-z0-9.]+", f"{stem} {detail}".lower())))
        numbered = (f"{wanted}-{number}" if number > 1 else wanted for number in count(1))
        names.append(next(name for name in numbered if name not in names))
    return names


def _stem(deployment: Deployment) -> str:
    kind = deployment.provider.type
    return deployment.prefix if kind in ("openai", "anthropic") else kind


def _detail(deployment: Deployment, backend: Section) -> str:
    if _is_limited(backend) and not is_pattern(deployment.name):
        return deployment.name
    place: str = backend.get("region") or backend.get("url") or ""
    if "$" in place:
        place = ""
    elif host := urlsplit(place).hostname:
        place = re.sub(r"^(?:api\.)?([a-z][^.]*).*", r"\1", host)
    return f"{place} claude" if "api" in backend else place
