"""What a generation used: for the metrics, for the key's limits, and as a check on the local count."""

from msgspec.structs import replace

from gateway.core.usage import Usage
from gateway.limits.price import cost
from gateway.pipeline.call import Call
from gateway.pipeline.sizing import Job
from gateway.protocols.openai.relay import batch_shape, count_cut_off
from gateway.routing.route import Route

CHARACTERS_PER_TOKEN = 4


def account(call: Call, route: Route, job: Job, answer: bytes | None) -> None:
    """For the attempt that gave output, or that the client left. `answer` is None if it was cut short."""
    record = call.record
    usage = record.usage
    if answer is not None and usage is not None and usage.input is not None:
        route.target.pool.windows.follow(route.model)
        if job.local_tokens is not None:
            route.target.sources.trust.note(job.kind, job.local_tokens, usage.input)
            call.metrics.count_check(call.model.name, route.backend.name, job.local_tokens == usage.input)
        if job.payload.request.choices > 1 and job.payload.codec.usage_per_choice and not record.stream:
            record.usage, usage = _of_all_choices(job, usage, answer)
    elif answer is None and call.codec is not None:
        usage = record.usage = _so_far(call, job, usage, None)
    elif call.lease is not None:
        # Unknown is not zero, so metrics get no sample. A limit must still be charged something.
        usage = _so_far(call, job, usage, answer)
    if usage is None:
        return
    call.used_tokens = usage.total
    if job.price is not None:
        record.cost = call.used_usd = cost(job.price, usage)


def _of_all_choices(job: Job, one: Usage, answer: bytes) -> tuple[Usage, Usage]:
    """From the usage of one choice: what is known of them all, and what to charge, which fills the gaps."""
    prompts, each = batch_shape(job.payload)
    known = replace(one) if prompts == 1 else Usage(input=job.exact_prompt_tokens)
    output = (one.output or 0) * prompts * each
    # Choices that stopped at the maximum are equally long, unless the window stopped them first.
    are_alike = one.output == job.max_tokens and not job.is_tight and count_cut_off(answer) == prompts * each
    known.output = output if are_alike else None
    prompt = known.input or max(one.input or 0, job.prompt_tokens() or 0)
    return known, replace(one, input=prompt, output=output)


def _so_far(call: Call, job: Job, reported: Usage | None, answer: bytes | None) -> Usage:
    usage = reported or Usage()
    if call.codec is not None:
        output = call.codec.estimated_output_tokens
    else:
        output = len(answer or b"") // CHARACTERS_PER_TOKEN
    if job.max_tokens is not None:
        output = min(output, job.max_tokens * job.payload.request.choices)
    prompt = job.prompt_tokens() if usage.input is None else usage.input
    if job.payload.codec.usage_per_choice and job.payload.request.choices > 1:
        prompt = max(prompt or 0, job.exact_prompt_tokens or 0) or None  # Some may not have reported yet.
    return replace(usage, input=prompt, output=max(output, usage.output or 0))
