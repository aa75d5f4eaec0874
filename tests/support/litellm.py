"""Parts of LiteLLM's files."""

from importlib import metadata
from pathlib import Path

from tests.support.needs import missing


def deployment(name, model="openai/gpt-5", info=None, **params):
    entry = {"model_name": name, "litellm_params": {"model": model, **params}}
    return entry | {"model_info": info} if info else entry


def proxy(*deployments, **sections):
    return {"model_list": list(deployments), **sections}


def guardrail(name, mode="pre_call", **params):
    defaults = {"guardrail": "generic_guardrail_api", "mode": mode, "api_base": "http://guard:9000"}
    return {"guardrail_name": name, "litellm_params": defaults | params}


def example_files():
    """The proxy's example files in the `litellm` distribution, which is never imported."""
    try:
        folder = Path(metadata.distribution("litellm").locate_file("litellm/proxy"))
    except metadata.PackageNotFoundError:
        missing("litellm is not installed: pip install --no-deps litellm==1.108.22")
    patterns = ("*.yaml", "example_config_yaml/*.yaml", "guardrails/*/*/example_config.yaml")
    return {str(path.relative_to(folder)): path for each in patterns for path in sorted(folder.glob(each))}
