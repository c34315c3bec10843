"""A spec as slime's loss: `--loss-type custom_loss --custom-loss-function-path rlzoo.integrations.slime.loss`."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlzoo.errors import UserError
from rlzoo.integrations import hosting
from rlzoo.integrations.limits import unmet
from rlzoo.integrations.slime.recipe import HOST, LOSS
from rlzoo.objective.advantages import Advantage
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch, Totals

# slime's own loss reads these, and a custom loss replaces all of it.
_IGNORED = ("use_tis", "use_opsm", "entropy_coef", "get_mismatch_metrics", "use_rollout_logprobs")


def check(args: Namespace) -> None:
    """With `--custom-megatron-init-path rlzoo.integrations.slime.check`, a job is refused before it samples."""
    algorithm = _algorithm(args)
    chosen = (args.loss_type, args.custom_loss_function_path) == ("custom_loss", LOSS)
    unused = f"slime would use another loss (add --loss-type custom_loss --custom-loss-function-path {LOSS})"
    hosting.refuse(algorithm, HOST, [*_conflicts(algorithm, args), *([] if chosen else [unused])])


def _algorithm(args: Namespace) -> Algorithm:
    if not getattr(args, "rlzoo", None):
        raise UserError("Name the algorithm: put `rlzoo: SPEC` in the YAML file that --custom-config-path names.")
    return hosting.load(args.rlzoo)


def loss(
    args: Namespace, batch: Mapping[str, Any], logits: Tensor, sum_of_sample_mean: Callable[[Tensor], Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """The spec is `rlzoo` in the file of --custom-config-path. slime divides what this returns by the global count."""
    from slime.backends.megatron_utils.loss import get_log_probs_and_entropy, get_rollout_top_p_logprob_kwargs

    algorithm = _algorithm(args)
    hosting.refuse(algorithm, HOST, [*_conflicts(algorithm, args), *_missing(algorithm, batch)])
    _, read = get_log_probs_and_entropy(
        logits,
        args=args,
        **{name: batch[name] for name in ("unconcat_tokens", "total_lengths", "response_lengths")},
        with_entropy=True,
        **get_rollout_top_p_logprob_kwargs(args, batch),
    )
    mask, old = _padded(batch["loss_masks"]).bool(), _padded(batch["log_probs"])
    sums = Batch(
        logp=_padded(read["log_probs"]),
        old_logp=old,
        rollout_logp=_padded(batch["rollout_log_probs"]) if batch.get("rollout_log_probs") else old,
        mask=mask,
        advantages=hosting.response_advantages(algorithm, HOST, _padded(batch["advantages"]), mask),
        totals=Totals(1, 1),
        max_length=args.rollout_max_response_len,
    )
    out = algorithm.loss(sums)
    # The metrics are sums over tokens, which slime divides by tokens or by responses as it does the loss.
    scale = 1 if args.calculate_per_token_loss else len(mask) / max(int(mask.sum()), 1)
    metrics = {name: logits.new_tensor(value * scale) for name, value in hosting.logged(out, 1).items()}
    entropy = sum_of_sample_mean(torch.cat(read["entropy"])).detach()
    return out.loss, {"loss": out.loss.detach(), "entropy_loss": entropy, **metrics}


def _padded(rows: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(rows), batch_first=True)


def _advantages(args: Namespace) -> Advantage | None:
    if args.advantage_estimator != "grpo" or not args.rewards_normalization or args.normalize_advantages:
        return None
    return "grpo" if args.grpo_std_normalization else "centered"


def _conflicts(algorithm: Algorithm, args: Namespace) -> Iterator[str]:
    yield from unmet(algorithm, HOST)
    settings = "--advantage-estimator grpo, with --disable-grpo-std-normalization for 'centered'"
    yield from hosting.other_advantages(algorithm, HOST, _advantages(args), settings)
    yield from hosting.lone_responses(algorithm, getattr(args, "n_samples_per_prompt", None), "--n-samples-per-prompt")
    # slime's stock scripts turn the term on at a weight of 0, only to log it.
    if args.use_kl_loss and getattr(args, "kl_loss_coef", None) != 0:
        yield "--use-kl-loss belongs to slime's own loss (leave it out)"
    for name in _IGNORED:
        if getattr(args, name, None):
            yield f"--{name.replace('_', '-')} belongs to slime's own loss (leave it out)"
    clips = {
        "eps_low": (args.eps_clip, 0.2),
        "eps_high": (args.eps_clip_high, 0.2),
        "dual_clip": (args.eps_clip_c, None),
    }
    if any(given not in (None, default, algorithm.settings.get(ours)) for ours, (given, default) in clips.items()):
        yield "--eps-clip and its kin would have no effect (leave them out, and set eps_low or eps_high in the spec)"
    if args.context_parallel_size > 1:
        yield "context parallelism splits a response over ranks"
    if (by_token := algorithm.objective.aggregation == "token-mean") != args.calculate_per_token_loss:
        flag = f"{'add' if by_token else 'leave out'} --calculate-per-token-loss"
        yield f"its aggregation is {algorithm.objective.aggregation} ({flag})"


def _missing(algorithm: Algorithm, batch: Mapping[str, Any]) -> Iterator[str]:
    if not batch.get("rollout_log_probs") and algorithm.reads_sampler:
        yield "it needs the sampler's log-probs, which this rollout function does not return"
    whole, own = batch.get("rollout_mask_sums"), [int(mask.sum()) for mask in batch["loss_masks"]]
    if whole is not None and [int(each) for each in whole] != own:
        yield "a rollout is split into several samples, and it takes each response whole"
