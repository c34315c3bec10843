"""A spec as verl's policy loss."""

import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from verl.utils.metric import AggregationType, Metric
from verl.workers.utils.padding import no_padding_2_padding

from rlzoo.errors import UserError
from rlzoo.files.dumps import write_dump
from rlzoo.integrations.hosting import load, logged, refuse, response_advantages
from rlzoo.integrations.verl.recipe import HOST
from rlzoo.integrations.verl.settings import BYPASS, NO_SAMPLER, OWN_CORRECTION, PREFIX, actor_conflicts
from rlzoo.objective.batch import Batch, Totals
from rlzoo.objective.discrepancy import discrepancy

DUMP_VARIABLE = "RLZOO_DUMP"
# The measures that are means over tokens, and so add up exactly over micro-batches and ranks.
_ADDITIVE = ("rho_mean", "chi2_token", "k1_kl", "k3_kl", "logp_abs_diff_mean", "prob_abs_diff_mean")
_withheld: ContextVar[Mapping[str, Tensor]] = ContextVar("withheld")


def with_sampler(ppo_loss: Callable[..., Any]) -> Callable[..., Any]:
    """verl's `ppo_loss` has the sampler's log-probs and withholds them from a policy loss. This hands them on."""
    dump = _Dump()

    @wraps(ppo_loss)
    def wrapped(config: Any, model_output: Any, data: Any, dp_group: Any = None) -> Any:
        ours, folder = config.policy_loss.get("loss_mode", "").startswith(PREFIX), os.environ.get(DUMP_VARIABLE)
        if not ours and not folder:
            return ppo_loss(config, model_output, data, dp_group)
        names = [
            name for name in ("old_log_probs", "rollout_log_probs", "response_mask", "ref_log_prob") if name in data
        ]
        fields = dict(data.select(*names).to_padded_tensor().items())
        if model_output.get("entropy") is not None:
            fields["entropy"] = no_padding_2_padding(model_output["entropy"], data)
        token = _withheld.set(fields)
        try:
            loss, metrics = ppo_loss(config, model_output, data, dp_group)
        finally:
            _withheld.reset(token)
        if "rollout_log_probs" in fields:
            sides = fields["old_log_probs"], fields["rollout_log_probs"], fields["response_mask"].bool()
            metrics |= _measures(sides, config.global_batch_info)
            if folder:
                dump.add(Path(folder), sides, config.global_batch_info)
        elif folder:
            raise UserError(f"{DUMP_VARIABLE} is set, but {NO_SAMPLER}.")
        return loss, metrics

    return wrapped


def _measures(sides: tuple[Tensor, Tensor, Tensor], counts: Mapping[str, Any]) -> dict[str, Metric]:
    measures = discrepancy(*sides)
    tokens = int(sides[2].sum()) - (measures.get("unscored_tokens") or 0)
    # verl sums over micro-batches, and takes the mean over ranks.
    share = tokens * counts["dp_size"] / max(counts["batch_num_tokens"] or int(sides[2].sum()), 1)
    sums = {key: (measures[key] or 0.0) * share for key in _ADDITIVE}
    sums["unscored_tokens"] = (measures.get("unscored_tokens") or 0) * counts["dp_size"]
    return {f"rlzoo/{key}": Metric(AggregationType.SUM, value) for key, value in sums.items()}


class _Dump:
    """Gathers micro-batches, and replaces this rank's file whenever they make up its share of an update."""

    def __init__(self) -> None:
        self._rows: list[tuple[Tensor, ...]] = []

    def add(self, folder: Path, sides: tuple[Tensor, ...], counts: Mapping[str, Any]) -> None:
        self._rows += zip(*(each.cpu() for each in sides), strict=True)
        if len(self._rows) * counts["dp_size"] >= (counts["global_batch_size"] or 0):
            rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
            padded = (pad_sequence(list(rows), batch_first=True) for rows in zip(*self._rows, strict=True))
            write_dump(folder / f"rank-{rank}.safetensors", *padded)
            self._rows = []


def policy_loss(
    spec: str,
    old_log_prob: Tensor,
    log_prob: Tensor,
    advantages: Tensor,
    response_mask: Tensor,
    loss_agg_mode: str,
    config: Any,
    rollout_is_weights: Tensor | None = None,
) -> tuple[Tensor, dict[str, float]]:
    """`loss_agg_mode` repeats the config's, and the spec's aggregation stands in its place."""
    algorithm, withheld, mask = load(spec), _withheld.get({}), response_mask.bool()
    reasons = list(actor_conflicts(algorithm, config))
    if rollout_is_weights is not None:
        reasons.append(OWN_CORRECTION)
    if "rollout_log_probs" not in withheld and algorithm.reads_sampler:
        reasons.append(NO_SAMPLER if withheld else "it needs the sampler's log-probs, which only ppo_loss can hand on")
    elif algorithm.reads_sampler and _is_copy(old_log_prob[mask], withheld["rollout_log_probs"][mask]):
        reasons.append(f"the old log-probs equal the sampler's. Unless the sampler is exact, {BYPASS}")
    counts, local = config.global_batch_info, Totals.of(mask)
    ranks, sequences, tokens = counts.get("dp_size", 1), counts.get("global_batch_size"), counts.get("batch_num_tokens")
    if ranks > 1 and None in (sequences, tokens):
        reasons.append("with several ranks it needs global_batch_size and batch_num_tokens, which verl did not give")
    refuse(algorithm, HOST, reasons)
    batch = Batch(
        logp=log_prob,
        old_logp=old_log_prob,
        rollout_logp=withheld.get("rollout_log_probs", old_log_prob),
        mask=mask,
        advantages=response_advantages(algorithm, HOST, advantages, mask),
        totals=Totals(int(sequences or local.sequences), int(tokens or local.tokens)),
        ref_logp=withheld.get("ref_log_prob"),
        max_length=config.loss_scale_factor,
        entropy=withheld.get("entropy") if algorithm.needs_entropy else None,
    )
    out = algorithm.loss(batch)
    # verl takes the mean over ranks of gradients, and over micro-batches of a policy loss's metrics.
    to_local = batch.counts.tokens / max(local.tokens, 1)
    return out.loss * ranks, {name: value * to_local for name, value in logged(out, batch.counts.tokens).items()}


def _is_copy(old_logp: Tensor, rollout_logp: Tensor) -> bool:
    """Near-certain tokens agree anyway, and a few others may by chance."""
    same = torch.isclose(old_logp.float(), rollout_logp.float(), rtol=0, atol=0, equal_nan=True)
    return bool(same.all()) and int((old_logp < -0.01).sum()) >= 8
