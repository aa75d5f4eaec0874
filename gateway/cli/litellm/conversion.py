"""The steps from LiteLLM's file to the gateway's."""

from pathlib import Path

from gateway.cli.litellm.backends import convert_backends
from gateway.cli.litellm.deployments import read_deployments
from gateway.cli.litellm.fallbacks import add_fallbacks
from gateway.cli.litellm.general import convert_database, convert_keys, convert_store
from gateway.cli.litellm.guardrails import convert_guardrails
from gateway.cli.litellm.models import convert_models, models_section
from gateway.cli.litellm.reading import merge, read_files
from gateway.cli.litellm.report import differences, left_out, paragraph
from gateway.cli.litellm.writing import without_empty, write
from gateway.config.errors import ConfigError


def convert(path: Path) -> tuple[str, str]:
    """The gateway's file, and the report. Raises `ConfigError` if there can be no such file."""
    files = read_files(path)
    root = merge(files)
    if not root["model_list"]:
        root.fail("has no `model_list` at its top level. Models in LiteLLM's database cannot be imported")
    if not (deployments := read_deployments(root)):
        reasons = list(left_out(root["model_list"].items()))
        raise ConfigError(*paragraph(f"{root.place}: none of its deployments can be carried over:", reasons))

    backends, backend_names = convert_backends(deployments, root)
    guardrails, guardrail_names = convert_guardrails(deployments, root)
    models = convert_models(deployments, backend_names, guardrail_names, root)
    add_fallbacks(models, root)
    config = without_empty(
        backends=backends,
        models=models_section(models, root),
        guardrails=guardrails,
        keys=convert_keys(root),
        store=convert_store(root),
        database=convert_database(root),
    )

    report = [
        *paragraph("Not carried over:", list(left_out(files))),
        *paragraph("Carried over, with a difference:", list(differences([root]))),
        f"Imported {len(deployments)} of {len(root['model_list'].items())} deployments.",
    ]
    return write(config), "\n\n".join(report)
