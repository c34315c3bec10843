"""A spec as verl's advantage estimator."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.integrations.hosting import load
from rlzoo.integrations.step_advantages import step_advantages
from rlzoo.integrations.verl.recipe import HOST
from rlzoo.integrations.verl.settings import check_job

_keys: ContextVar[Sequence[str] | None] = ContextVar("keys", default=None)


def with_sessions(compute_advantage: Callable[..., Any]) -> Callable[..., Any]:
    """verl knows which rows are outputs of one session of an agent, and tells only its own `grpo`."""

    @wraps(compute_advantage)
    def wrapped(data: Any, batch_keys: Sequence[str], *arguments: Any, **named: Any) -> Any:
        token = _keys.set(batch_keys)
        try:
            return compute_advantage(data, batch_keys, *arguments, **named)
        finally:
            _keys.reset(token)

    return wrapped


def advantages(
    spec: str, token_level_rewards: Tensor, response_mask: Tensor, index: Sequence[Hashable], config: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    """The advantages and the returns, which are the same. `config` is the job's `algorithm` section."""
    job, lengths, rewards = config._get_root(), response_mask.sum(1).long(), token_level_rewards.float().sum(1)
    finals, sessions = (torch.tensor(each, device=lengths.device) for each in _sessions(len(lengths)))
    groups = [index[row] for row in finals.tolist()]
    # For a trainer that started without either of the calls that check a job.
    check_job(job, max(Counter(groups).values()))
    if rewards.isinf().any():
        raise UserError("A reward is infinite, which would spoil its whole group. Check the reward function.")
    if missing := int(rewards[finals].isnan().sum()):
        logging.getLogger("rlzoo").warning("%d of %d rewards are NaN. They get no advantage.", missing, len(finals))
    trained = torch.zeros_like(finals).index_add_(0, sessions, lengths)
    # verl fills a batch up with rows that have no token.
    rewards, limit = rewards[finals].where(trained > 0, torch.nan), job.actor_rollout_ref.rollout.response_length
    each = step_advantages(load(spec), HOST, rewards, groups, lengths[finals], limit, trained)
    spread = each[sessions, None] * response_mask
    return spread, spread


def _sessions(rows: int) -> tuple[list[int], list[int]]:
    """The row of each session's final output, which holds its reward, and each row's session."""
    # A key is PROMPT_SESSION_OUTPUT.
    parts = [key.rpartition("_") for key in _keys.get() or (f"{row}_0" for row in range(rows))]
    finals = {parts[row][0]: row for row in sorted(range(rows), key=lambda row: int(parts[row][2]))}
    numbers = {session: number for number, session in enumerate(finals)}
    return list(finals.values()), [numbers[session] for session, _, _ in parts]
