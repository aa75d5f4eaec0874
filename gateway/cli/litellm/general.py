"""The settings of the proxy as a whole: the master key, the database and Redis."""

from urllib.parse import quote

from pydantic import NonNegativeInt

from gateway.cli.litellm.setting import Setting
from gateway.cli.litellm.writing import Section
from gateway.config.values import HeaderValue, Host, RemotePort, StoreUrl

_SEVERAL_NODES = ("startup_nodes", "redis_startup_nodes", "sentinel_nodes")


def convert_keys(root: Setting) -> Section:
    key = root["general_settings"]["master_key"].take(HeaderValue)
    if not key and "LITELLM_MASTER_KEY" in root["environment_variables"]:
        key = "${LITELLM_MASTER_KEY}"
    if not key:
        root.note(
            "It has no master_key. If LiteLLM had LITELLM_MASTER_KEY, add that under `keys`. "
            "To listen beyond loopback, the gateway needs a key or `server.allow_anonymous`."
        )
    return {"master": {"key": key, "admin": True, "manage": True}} if key else {}


def convert_database(root: Setting) -> str | None:
    """The URL is not reused. That database has LiteLLM's schema, and LiteLLM may still be running on it."""
    if not (url := root["general_settings"]["database_url"]):
        return None
    url.leave_out(
        "The gateway gets a database of its own: gateway.db, or the PostgreSQL URL in GATEWAY_DATABASE_URL. "
        "LiteLLM's keys, teams and spend are not copied. Make keys with `gateway keys create`."
    )
    return "${GATEWAY_DATABASE_URL:-gateway.db}"


def convert_store(root: Setting) -> Section:
    cache = root["litellm_settings"]["cache_params"]
    places = [(root["general_settings"]["coordination_redis"], ""), (root["router_settings"], "redis_")]
    if cache["type"].peek() in ("", "redis"):
        places.append((cache, ""))
    for section, prefix in places:
        if not any(section[name] for name in _SEVERAL_NODES) and (url := _redis_url(section, prefix)):
            if section is cache:
                cache["type"].take()
            return {"url": url}
    return {"url": "${REDIS_URL}"} if _caches_in_unnamed_redis(root["litellm_settings"]) else {}


def _caches_in_unnamed_redis(settings: Setting) -> bool:
    """With `cache: true` and no address, LiteLLM finds its Redis in the environment."""
    cache, params = settings["cache"], settings["cache_params"]
    if cache.peek().lower() not in ("true", "yes", "on") or params["type"].peek() not in ("", "redis"):
        return False
    if any(params[name] for name in _SEVERAL_NODES):
        return False
    params["type"].take()
    cache.leave_out(
        "There is no response cache, but its Redis shares limits. "
        "Set REDIS_URL to redis://:PASSWORD@HOST:PORT, or remove `store`."
    )
    return True


def _redis_url(section: Setting, prefix: str) -> str | None:
    url, host, port, user, password, number, tls = (
        section[prefix + name] for name in ("url", "host", "port", "username", "password", "db", "ssl")
    )
    if url or not host:
        return str(url.take(StoreUrl)) if url else None
    scheme = "rediss" if tls.take_literal(bool) else "redis"
    login = f"{_encoded(user)}:{_encoded(password)}@" if user or password else ""
    name = host.take(Host)
    address = f"{f'[{name}]' if ':' in name else name}:{port.take(RemotePort) or 6379}"
    return f"{scheme}://{login}{address}/{number.take(NonNegativeInt) or 0}"


def _encoded(part: Setting) -> str:
    text: str = part.take() or ""
    if text.startswith("${"):
        part.note("It is now part of a URL, so percent-encode any / ? # @ % or space in the variable.")
        return text
    return quote(text.replace("$${", "${"), safe="")
