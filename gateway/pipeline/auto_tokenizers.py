"""Gives each target with `tokenizer: auto` its tokenizer, in the background. Until then its engine counts."""

from __future__ import annotations

import asyncio
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.backends.base import Backend
from gateway.config.defaults import AUTO
from gateway.core.errors import GatewayError, SetupError
from gateway.core.patterns import is_pattern
from gateway.routing.catalog import Model, Target

if TYPE_CHECKING:
    from gateway.counting.auto import Learned

DOWN_INTERVAL = 3.0
RECHECK_INTERVAL = 60.0
"""An engine can come back with another model under the same name."""
RETRY_INTERVAL = 600.0

logger = logging.getLogger(__name__)


class AutoTokenizers:
    """It outlives reloads, so a backend that has not changed keeps what was learned about it."""

    def __init__(self) -> None:
        self._learners: dict[tuple[Backend, str, Path | None], _Learner] = {}

    def follow(self, models: list[Model]) -> None:
        wanted: dict[tuple[Backend, str, Path | None], list[Target]] = {}
        for model in models:
            for target in model.targets:
                backend, name = target.pool.backend, target.model_for(model.name)
                if target.settings.tokenizer == AUTO and backend.tokenizer and not is_pattern(name):
                    wanted.setdefault((backend, name, target.settings.chat_template), []).append(target)
        for key in self._learners.keys() - wanted.keys():
            self._learners.pop(key).task.cancel()
        for key, targets in wanted.items():
            if key not in self._learners:
                self._learners[key] = _Learner(*key)
            self._learners[key].serve(targets)


class _Learner:
    def __init__(self, backend: Backend, model: str, chat_template: Path | None) -> None:
        self._backend = backend
        self._model = model
        self._chat_template = chat_template
        self._targets: list[Target] = []
        self._learned: Learned | None = None
        self._failure: str | None = None
        self.task = asyncio.create_task(self._run())

    def serve(self, targets: list[Target]) -> None:
        self._targets = targets
        for target in targets:
            adopt(target, self._learned)

    async def _run(self) -> None:
        while True:
            try:
                await self._update()
                pause = RECHECK_INTERVAL
            except (GatewayError, TimeoutError) as error:
                # Its health is logged elsewhere. An engine that answers with an error will go on doing so.
                is_refusal = isinstance(error, GatewayError) and error.status < 500
                pause = self._fail(f"It refused to tokenize. {error}") if is_refusal else DOWN_INTERVAL
            except SetupError as error:
                pause = self._fail(str(error))
            await asyncio.sleep(pause)

    async def _update(self) -> None:
        from gateway.counting.auto import compare_texts, learn

        if self._learned is not None and (engine := self._backend.tokenizer) is not None:
            if (await compare_texts(self._learned.source, engine, self._model)).difference is None:
                return
            self._learned = None
            self.serve(self._targets)
        self._learned, self._failure = await learn(self._backend, self._model, self._chat_template), None
        self.serve(self._targets)
        message = "The gateway counts the tokens of %s on %s with %s, which agrees with the engine."
        if "chats" in self._learned.unproven:
            message += " No chat could be compared, so chats are estimates until they match its usage."
        logger.info(message, self._model, self._backend.name, self._learned.name)

    def _fail(self, reason: str) -> float:
        if reason != self._failure and self._learned is None:
            logger.warning(
                "The tokens of %s are left for %s to count. %s",
                self._model,
                self._backend.name,
                reason[:1000],
            )
        self._failure = reason
        return RETRY_INTERVAL


def adopt(target: Target, learned: Learned | None) -> None:
    if learned is None:
        target.use_tokenizer(None, None)
        return
    target.use_tokenizer(learned.source, learned.name)
    target.sources.trust.set_images_differ(learned.images_differ)
    for kind in learned.unproven:
        target.sources.trust.distrust(kind)
