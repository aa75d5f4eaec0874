"""What a generation used: the backend's report, with marked estimates for whatever it lacks.

A request pays if it succeeds, if any output was sent, if its client leaves, or if the gateway has no room for
its answer. So does each call whose model ran and failed. Any other failure before the output costs nothing.

An estimate of output that was sent is never capped at the maximum, which a backend may have ignored.
`input` is left as None when the backend gave none, for `with_prompt` to fill in.
"""

import contextlib

import msgspec
from msgspec.structs import replace

from gateway.core.offload import LARGE_BODY
from gateway.core.usage import Usage
from gateway.endpoints.base import GenerationEndpoint
from gateway.pipeline.preparation import PreparedGeneration
from gateway.protocols.codec import Reply
from gateway.protocols.openai.relay import batch_shape, count_cut_off
from gateway.protocols.output_size import SIZE_PER_TOKEN, output_size
from gateway.protocols.stream import StreamCodec


def of_answer(endpoint: GenerationEndpoint, prepared: PreparedGeneration, reply: Reply) -> Usage:
    usage, payload = _reported(reply.usage), prepared.payload
    if endpoint.output_field is None:
        return usage
    if payload.codec.usage_per_choice and payload.request.choices > 1 and usage.output:
        return _of_all_choices(endpoint, prepared, usage, reply.body)
    if usage.output:
        return usage
    return _with_output(usage, _estimate_output(endpoint, reply.body))


def of_stream(prepared: PreparedGeneration, codec: StreamCodec) -> Usage:
    usage, payload = _reported(codec.usage), prepared.payload
    if (codec.finished and usage.output) or prepared.expected is not None:
        return usage
    if payload.codec.usage_per_choice and payload.request.prompts > 1:
        usage = replace(usage, input=None)  # Only the choices that have ended have reported theirs.
    return _with_output(usage, codec.estimated_output_tokens)


def of_dropped_answer(prepared: PreparedGeneration, size: int) -> Usage:
    """Only its size is known. That includes log-probabilities and vectors, so the maximum caps the guess."""
    output, choices = size // SIZE_PER_TOKEN, prepared.payload.request.choices
    return Usage(output=min(output, (prepared.payload.max_tokens or output) * choices), estimated=True)


def with_prompt(usage: Usage | None, prompt_tokens: int) -> Usage:
    return replace(usage or Usage(), input=prompt_tokens, estimated=True)


def with_expected(reported: Usage | None, expected: Usage) -> Usage:
    """For audio and images: fill in what the backend did not report, from what the request told.

    `expected` has tokens only if the price depends on them, and they are always guesses. Its images and
    characters are exact, but its seconds are not.
    """
    reported = reported or Usage()
    media = reported.media or expected.media
    if reported.input is not None:
        return replace(reported, media=media)
    if expected.input is not None:
        return replace(expected, media=media, estimated=True)
    return replace(reported, media=media, estimated=expected.estimated and reported.media is None)


def _reported(usage: Usage | None) -> Usage:
    """No prompt has 0 tokens, so a backend that says so has not counted it."""
    if usage is None:
        return Usage()
    return usage if usage.input != 0 else replace(usage, input=None)


def _with_output(usage: Usage, estimate: int) -> Usage:
    if usage.output is not None and usage.output >= estimate:
        return usage
    return replace(usage, output=estimate, estimated=True)


def _estimate_output(endpoint: GenerationEndpoint, answer: bytes) -> int:
    size = len(answer)
    if size < LARGE_BODY:  # Decoding a larger one would hold up the event loop.
        with contextlib.suppress(ValueError):
            size = output_size(msgspec.json.decode(answer, type=dict).get(endpoint.output_field))
    return -(-size // SIZE_PER_TOKEN)


def _of_all_choices(
    endpoint: GenerationEndpoint, prepared: PreparedGeneration, one: Usage, answer: bytes
) -> Usage:
    """For a backend that reports the usage of only one choice."""
    prompts, each = batch_shape(prepared.payload)
    choices = prompts * each
    usage = replace(one, output=(one.output or 0) * choices)
    if prompts > 1:
        usage = Usage(input=prepared.exact_tokens, output=usage.output)
    # Choices that stopped at the maximum are equally long, unless the window stopped them first.
    all_reached_maximum = one.output == prepared.payload.max_tokens and count_cut_off(answer) == choices
    if all_reached_maximum and not prepared.max_tokens_overflows:
        return usage
    output = max(usage.output or 0, _estimate_output(endpoint, answer))
    return replace(usage, output=output, estimated=True)
