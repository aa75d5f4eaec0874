"""The types of single values. Error messages never quote a value, since it may be a secret."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from ipaddress import ip_address, ip_network
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from yarl import URL

from gateway.core.hosts import is_loopback


class Unquoted(str):
    """A YAML scalar without quotes. It stays text until a setting says which type it wants."""


_AMOUNT = r"(\d{1,18}(?:\.\d+)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_STEP = rf"{_AMOUNT} ?(ms|s|m|h|d)"
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
DURATION = rf"^(?:{_STEP} ?)+$"
SIZE = rf"^{_AMOUNT} ?([kKmMgG][iI]?)?[bB]?$"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection")
_HOST = r"[\w.-]+|\[[\da-fA-F:.]+(?:%[\w.-]+)?\]"
_JSON_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_VERSION_DEPENDENT = re.compile(r"yes|no|on|off|[-+]?(\d[\d_]*|0[xob][\da-f_]+|\.inf|\.nan)", re.IGNORECASE)
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]+(\d\d?)(?=:)|$)")
_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
POSTGRES = "postgresql://"


def _not_boolean(value: Any) -> Any:
    """pydantic would take JSON's true for 1."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return _not_boolean(value)
    with suppress(ValueError):
        return float(value)
    if not re.match(DURATION, value.strip()):
        raise ValueError("must be a duration, such as 500ms, 30s, 10m, 1h30m or a number of seconds")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_STEP, value))


def moment(value: Any) -> datetime:
    """The year must come first, since 01/02/2027 is another day in America than in Europe."""
    text = str(value).strip().upper().removesuffix("UTC").replace(" +", "+").replace(" -", "-").strip()
    with suppress(ValueError, OverflowError):
        if date := _DATE.match(text):
            year, month, day, hour = (part.zfill(2) for part in date.groups("0"))
            parsed = datetime.fromisoformat(f"{year}-{month}-{day}T{hour}{text[date.end() :]}")
            return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    raise ValueError("must be a date or a time with the year first, such as 2027-03-31 or 2027-03-31T18:00Z")


def _bytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.match(SIZE, value.strip())):
        raise ValueError("must be a size, such as 512KiB, 64MiB, 1GB or a number of bytes")
    return int(float(match[1]) * _BYTES[(match[2] or "").lower()])


def _name(text: str) -> str:
    if not text or text != text.strip() or not text.isprintable():
        raise ValueError("must be printable text, not empty and with no space at either end")
    return text


def _backend_name(text: str) -> str:
    if not text.isascii():
        raise ValueError("must be ASCII, since a backend's name is sent in a header")
    return text


def _url_component(text: str) -> str:
    if not re.fullmatch(r"\w[\w.:-]*", text, re.ASCII):
        raise ValueError("may hold only letters, digits and . : _ -, since it becomes part of a URL")
    return text


def _host(text: str) -> str:
    if not re.fullmatch(_HOST, text) and not (text.count(":") > 1 and re.fullmatch(_HOST, f"[{text}]")):
        raise ValueError("must be a host name or an IP address, without a scheme or port")
    return text.strip("[]")


def grpc_address(text: str) -> str:
    tcp = re.fullmatch(rf"(?:{_HOST}):(\d{{1,5}})", text)
    if not re.fullmatch(r"unix:/*[^/].*", text) and not (tcp and int(tcp[1]) < 2**16):
        raise ValueError("must give a gRPC address as unix:/path/to.socket or host:port")
    return text


def _parsed_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if text.isprintable() and " " not in text and url.explicit_port != 0:
            return url
    raise ValueError("is not a valid URL")


def _http_url(text: str) -> str:
    url = _parsed_url(text := text.strip())
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("must start with http:// or https:// and a host")
    if url.raw_user or url.raw_password:
        raise ValueError("must not hold a user or password. Use api_key, or an Authorization header")
    if url.raw_fragment:
        raise ValueError("must not have a #fragment")
    return text


def _origin(text: str) -> str:
    """As browsers send it: in lower case, and without a default port."""
    if text == "*":
        return text
    url = _parsed_url(text.strip().lower())
    if not (url.scheme and url.raw_host) or url.raw_path_qs.strip("/") or url.raw_user or "*" in text:
        raise ValueError("must be * or an origin, such as https://app.example.com, without a path")
    return f"{url.scheme}://{url.host_port_subcomponent}"


def _network(text: Any) -> Any:
    try:
        return ip_network(str(text).strip(), strict=False)
    except ValueError:
        raise ValueError("must be an IP address or a network, such as 10.0.0.0/8") from None


def _store_url(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not text.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError("must start with redis://, rediss:// or unix://, for Valkey too")
    url = _parsed_url(text)
    if url.raw_fragment or not (url.raw_host or url.scheme == "unix"):
        raise ValueError("is not a valid URL")
    return SecretStr(text)


def _database_url(secret: SecretStr) -> SecretStr:
    """Returns a URL that starts with `POSTGRES`, or else a file's path."""
    text = secret.get_secret_value().strip()
    if scheme := _POSTGRES.match(text):
        text = POSTGRES + text[scheme.end() :]
        # Otherwise a part of the password would be taken for the host, and be shown in errors.
        if text.count("@") > 1 or re.search(r"[/?#].*@", text.removeprefix(POSTGRES)):
            raise ValueError("is not a valid URL. Percent-encode any / ? # @ in its user or password")
        _parsed_url(text)
        return SecretStr(text)
    path = re.sub(r"(?i)^sqlite:///", "", text)
    if not path or path == ":memory:" or not path.isprintable() or re.search(r":/|[@=]", path):
        raise ValueError("must be the path of a SQLite file, or start with postgresql://")
    return SecretStr(path)


def _issuer_url(text: str) -> str:
    if URL(text).scheme != "https" and not is_loopback(URL(text).host or ""):
        raise ValueError("must start with https://, since its signing keys decide who gets in")
    return text


def _one_or_more(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Gives one error, where pydantic would give one for each member of the union."""
    try:
        return validate(value)
    except ValidationError as failure:
        reasons = (error["ctx"]["error"] for error in failure.errors() if error["type"] == "value_error")
        raise ValueError(str(next(reasons, "must be text, or a list of texts"))) from None


def _header_name(text: str) -> str:
    if not _HEADER_NAME.fullmatch(text):
        raise ValueError("is not a valid HTTP header name")
    return text


def _sent_header_name(text: str) -> str:
    if text.lower() in _RESERVED_HEADERS:
        raise ValueError("is a header that the gateway sets itself")
    return text


def header_value(secret: SecretStr) -> SecretStr:
    # Secrets from files and `echo` tend to end in a newline, and HTTP drops outer spaces anyway.
    text = secret.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("must be one line of printable ASCII, since it is sent in an HTTP header")
    return SecretStr(text)


def _sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text := text.strip().lower()):
        raise ValueError("must be 64 hexadecimal digits, as from: printf %s KEY | sha256sum")
    return text


def _drain(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Gives one error, where pydantic would give one for each member of the union."""
    try:
        drain = validate(value)
        return drain if isinstance(drain, bool) else [str(ip_address(each.strip("[] "))) for each in drain]
    except ValueError:
        raise ValueError("must be true, false or a list of IP addresses, without ports") from None


def _editable(field: str) -> str:
    if field.casefold() in ("n", "best_of"):
        raise ValueError(
            "cannot be edited: limits reserve for the number of answers that the client asks for"
        )
    if field.casefold() in ("model", "stream"):
        raise ValueError("cannot be edited: a target's `model` names the model, and the client sets `stream`")
    return field


def _json(value: Any) -> Any:
    """Convert unquoted scalars by JSON's rules. Refuse those that YAML 1.1 and 1.2 read differently."""
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if _JSON_NUMBER.fullmatch(value) and math.isfinite(float(value)):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    if _VERSION_DEPENDENT.fullmatch(value):
        raise ValueError(
            "holds a value like no, on, 010 or 1_000, which YAML versions read differently. "
            "Write true, false or a plain number, or put it in quotes"
        )
    return str(value)


NOT_BOOLEAN = BeforeValidator(_not_boolean)
_DURATION_TEXT = Field(json_schema_extra={"pattern": DURATION})
Duration = Annotated[float, Field(gt=0), BeforeValidator(seconds), _DURATION_TEXT]
DurationOrZero = Annotated[float, Field(ge=0), BeforeValidator(seconds), _DURATION_TEXT]
Size = Annotated[int, Field(gt=0), BeforeValidator(_bytes), Field(json_schema_extra={"pattern": SIZE})]
PositiveInt = Annotated[int, Field(gt=0, lt=2**53), NOT_BOOLEAN]
Usd = Annotated[float, Field(ge=0)]
Port = Annotated[int, Field(ge=0, le=65535)]
RemotePort = Annotated[int, Field(ge=1, le=65535)]
Drain = Annotated[bool | list[str], WrapValidator(_drain)]
Name = Annotated[str, AfterValidator(_name)]
BackendName = Annotated[Name, AfterValidator(_backend_name)]
UrlComponent = Annotated[str, AfterValidator(_url_component)]
Host = Annotated[str, AfterValidator(_host)]
GrpcAddress = Annotated[str, AfterValidator(grpc_address)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Origin = Annotated[str, AfterValidator(_origin)]
Network = Annotated[IPvAnyNetwork, BeforeValidator(_network)]
StoreUrl = Annotated[SecretStr, AfterValidator(_store_url)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
SentHeaderName = Annotated[HeaderName, AfterValidator(_sent_header_name)]
HeaderValue = Annotated[SecretStr, AfterValidator(header_value)]
Sha256 = Annotated[str, AfterValidator(_sha256)]
Secrets = Annotated[HeaderValue | list[HeaderValue], WrapValidator(_one_or_more)]
Digests = Annotated[Sha256 | list[Sha256], WrapValidator(_one_or_more)]
Moment = Annotated[datetime, BeforeValidator(moment)]
Priority = Annotated[int, Field(ge=-(2**63), lt=2**63), NOT_BOOLEAN]
DatabaseUrl = Annotated[SecretStr, AfterValidator(_database_url)]
IssuerUrl = Annotated[HttpUrl, AfterValidator(_issuer_url)]
BodyField = Annotated[str, AfterValidator(_editable)]
Json = Annotated[Any, AfterValidator(_json)]
