"""Every target, by the name that the command line takes."""

from tests.fuzz import answers, connection, framing, json_objects, requests

TARGETS = {
    "sse": framing.SSE,
    "lines": framing.LINES,
    "event-stream": framing.EVENT_STREAM,
    "json-bytes": json_objects.PARSING,
    "json-patches": json_objects.PATCHING,
    "http": connection.HTTP,
    "errors": answers.ERRORS,
    "answers": answers.PLAIN,
    "embeddings": answers.EMBEDDINGS,
    "streams": answers.STREAMS,
    "requests": requests.REQUESTS,
}
