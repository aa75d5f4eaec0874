from tests.support.telemetry import collector, record, span_of  # noqa: F401
