"""The gateway's own scheduler on modelled replicas, in virtual time.

There are no sockets and no tokenizer, so a run takes a second or two and always gives the same figures. It is
for trying a change to the policy, and for tests. Run it for a table: python -m tests.bench.fleet.simulation
"""

import asyncio
import random
import selectors
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean

from gateway.backends.engine_metrics import EngineLoad
from gateway.config.schema import QueueSettings
from gateway.core.tokens import ChatQuery
from gateway.core.usage import Usage
from gateway.limits.limiter import Limiter
from gateway.scheduling import load_reports
from gateway.scheduling.balance import by_prefix, least_busy
from gateway.scheduling.blocks import root
from gateway.scheduling.capacity import Capacity
from gateway.scheduling.choice import PendingRequest, Ticket
from gateway.scheduling.conversations import Continuation
from gateway.scheduling.prompt import HashedPrompt, hash_text, outline
from gateway.scheduling.replica_state import ReplicaState
from gateway.scheduling.scheduler import Scheduler
from gateway.telemetry.metrics import Metrics
from tests.bench.fleet import traffic, workloads
from tests.bench.fleet.workloads import BATCH, Turn, Workload
from tests.support.fleet import RunningReplica, render

ENGINE = Capacity(is_engine=True)


@dataclass(frozen=True)
class Setup:
    balance: str = "tokens"
    sharing_delay: float | None = None
    """How late gateways hear of each other. With None they share nothing."""
    expects_peers: bool = False
    has_metrics: bool = True
    batch_priority: int = 1
    batch_streams: bool = True


@dataclass(eq=False)
class Choice:
    replica: RunningReplica
    state: ReplicaState
    prompt: HashedPrompt
    continuation: Continuation | None = None
    capacity: Capacity = ENGINE
    weight, tier, input_tokens, max_output = 1.0, 0, 0, 0
    id = property(lambda self: self.state.id)
    in_flight = property(lambda self: self.state.running)


class Gateway:
    def __init__(self, replicas: list[RunningReplica], setup: Setup) -> None:
        self.setup, self.clock = setup, asyncio.get_running_loop().time
        self.scheduler = Scheduler(Metrics(), self.clock)
        self.scheduler.expects_peers = setup.expects_peers
        self.states = {each: self.scheduler.replica(str(number)) for number, each in enumerate(replicas)}

    async def send(self, turn: Turn) -> traffic.Served:
        setup, text, is_batch = self.setup, render(turn.messages), turn.key == BATCH
        prompt = hash_text(root("fleet"), text.decode())
        chat = [{"role": role, "content": content.decode()} for role, content in turn.messages]
        prompt.outline = outline(ChatQuery(messages=chat), root("fleet"))
        ticket = Ticket("fleet", QueueSettings(max_wait=600), turn.key, setup.batch_priority * is_batch)
        ticket.is_stream = setup.batch_streams or not is_batch
        continuation = self.scheduler.conversations.recognise(ticket.owner, prompt)
        choices = [Choice(*pair, prompt, continuation) for pair in self.states.items()]
        balancers = {"least_busy": least_busy, "prefix": partial(by_prefix, affinity=prompt.outline.opening)}
        request = PendingRequest(ticket, lambda: choices, balancers.get(setup.balance))
        placement, first_token_at = await self.scheduler.start(request, Limiter(None)), None
        async for sequence in placement.choice.replica.generate(text, turn.output_tokens):  # noqa: B007
            if first_token_at is None and ticket.is_stream:
                placement.record_first_token()
            first_token_at = first_token_at or self.clock()
        placement.finish(True, Usage(sequence.prompt_tokens, turn.output_tokens, sequence.cached_tokens))
        return traffic.Served(first_token_at, sequence.prompt_tokens, sequence.cached_tokens)

    async def follow_load(self, replica: RunningReplica, state: ReplicaState) -> None:
        while True:
            load = EngineLoad(
                len(replica.running), len(replica.waiting), replica.kv_usage, replica.hardware.cache_tokens
            )
            state.record_load(load, state.running, self.clock(), self.clock())
            await load_reports.until_due(state, self.clock)

    async def share_with(self, gateways: list["Gateway"]) -> None:
        self.scheduler.peers.connect()
        while True:
            await asyncio.sleep(0.1)
            for message in self.scheduler.peers.take_messages(self.scheduler.heads(), self.clock()):
                for gateway in gateways:
                    asyncio.get_running_loop().call_later(self.setup.sharing_delay, gateway.receive, message)

    def receive(self, message: bytes) -> None:
        self.scheduler.peers.receive(message, self.clock())


class _VirtualClock(selectors.SelectSelector):
    """In place of waiting, it moves the time forward."""

    now = 0.0

    def select(self, timeout):
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _VirtualClock()
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now


def simulate(workload: Workload, setup: Setup) -> traffic.Waits:
    async def main() -> traffic.Waits:
        replicas = [RunningReplica(output_every=2**62) for _ in range(workload.replicas)]
        gateways, background = [Gateway(replicas, setup) for _ in range(workload.gateways)], []
        for gateway in gateways:
            if setup.has_metrics:
                background += [
                    asyncio.create_task(gateway.follow_load(*pair)) for pair in gateway.states.items()
                ]
            if setup.sharing_delay is not None:
                background.append(asyncio.create_task(gateway.share_with(gateways)))
        return await traffic.run(workload, lambda turn: gateways[turn.gateway].send(turn))

    random.seed(0)  # The gateway's balancers draw from it.
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        return runner.run(main())


def main() -> None:
    """Takes any traces in Mooncake's format as arguments."""
    one = {name: Setup(name) for name in ("tokens", "prefix", "least_busy")}
    two = {
        "tokens, shared 0.1 s late": Setup(sharing_delay=0.1),
        "tokens, shared 1 s late": Setup(sharing_delay=1),
        "tokens, store down": Setup(expects_peers=True),
        "tokens, no store": Setup(),
        "tokens, no store, no metrics": Setup(has_metrics=False),
        "prefix": Setup("prefix"),
    }
    rows = {
        **{trace: ([workloads.conversations(Path(trace))], one) for trace in sys.argv[1:]},
        "agents": ([workloads.agents(seed) for seed in (1, 2, 3)], one),
        "documents": ([workloads.documents(1)], one),
        "agents, two gateways": ([workloads.agents(seed, 2) for seed in (1, 2, 3)], two),
        "documents, two gateways": ([workloads.documents(1, 2)], two),
    }
    print("| Workload | Balance | Mean wait, s | Cached |\n|---|---|---|---|")
    for name, (runs, setups) in rows.items():
        for label, setup in setups.items():
            waits = [simulate(run, setup) for run in runs]
            wait, cached = mean(each.mean for each in waits), mean(each.cached_share for each in waits)
            print(f"| {name} | {label} | {wait:.3f} | {cached:.0%} |", flush=True)


if __name__ == "__main__":
    main()
