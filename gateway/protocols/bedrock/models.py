"""Reads the vendor from a Bedrock model id, since reasoning and caching differ by vendor."""

import re

from gateway.core.chat import Issuer

_REGION_PREFIX = re.compile(r"^([a-z]{2}|us-gov|apac|eusc|global)\.")
"""A country's code, or one of the larger geographies."""
_MODEL_ARN = re.compile(r"^arn:[^/]*:(foundation-model|inference-profile)/")


def foundation_model(model: str) -> str:
    """The model behind a cross-region profile. Other ids are returned unchanged."""
    return _REGION_PREFIX.sub("", _MODEL_ARN.sub("", model))


def vendor_of(model: str) -> str | None:
    vendor, dot, _ = foundation_model(model).partition(".")
    return vendor if dot and not vendor.startswith("arn:") else None


def may_be_claude(model: str) -> bool:
    """An id of unknown vendor is sent Claude's settings too, and the model may reject them."""
    return vendor_of(model) in ("anthropic", None)


def issuer_of(model: str) -> Issuer:
    return "anthropic" if vendor_of(model) == "anthropic" else "bedrock"
