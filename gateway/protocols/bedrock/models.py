"""What a Bedrock model id says. Converse leaves reasoning and caching to each vendor, and tells no more."""

import re

from gateway.core.chat import Issuer

_GEOGRAPHY = re.compile(r"^(us|us-gov|ca|eu|apac|uk|au|jp|global)\.")
_NAMING_ARN = re.compile(r"^arn:[^/]*:(foundation-model|inference-profile)/")


def foundation_model(model: str) -> str:
    """The model behind a cross-region profile. Other ids, such as an application profile's, stay whole."""
    return _GEOGRAPHY.sub("", _NAMING_ARN.sub("", model))


def vendor_of(model: str) -> str | None:
    vendor, dot, _ = foundation_model(model).partition(".")
    return vendor if dot and not vendor.startswith("arn:") else None


def may_be_claude(model: str) -> bool:
    """An id that hides its vendor gets what was asked for, and the model is left to refuse it."""
    return vendor_of(model) in ("anthropic", None)


def issuer_of(model: str) -> Issuer:
    return "anthropic" if vendor_of(model) == "anthropic" else "bedrock"
