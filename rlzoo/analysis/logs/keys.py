"""Which logged key holds which signal. Within a signal, an earlier pattern wins."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from rlzoo.errors import UserError, unknown
from rlzoo.files.text import plain_name
from rlzoo.runs.history import SIGNALS

# Three keys of verl from which the standard deviation of rho follows exactly.
VERL_MOMENTS = ("rollout_corr/chi2_token", "rollout_corr/k3_kl", "rollout_corr/kl")
# Each is a different measure. The text says which.
MISMATCH_MEASURES = {
    "mismatch": "standard deviation of rho",
    "sampling/sampling_logp_difference/mean": "mean absolute gap in log-prob",
    "train_rollout_logprob_abs_diff": "mean absolute gap in log-prob",
    "training/rollout_probs_diff_mean": "mean absolute gap in probability",
    "token_mult_prob_error": "mean of exp |log rho|, less 1",
    **dict.fromkeys(
        ("rollout_corr/k3_kl", "mis_k3_kl", "gen_kl_error", "k3_kl"), "sqrt(2 k3), an estimate of the std of rho"
    ),
    **dict.fromkeys(("rollout_corr/kl", "mis_kl", "vllm_kl"), "sqrt(2 k1), a noisy estimate of the std of rho"),
}
_STATISTIC = "(?:(?:avg|mean|average)_)?{}(?:[_/](?:avg|mean))?"
_PATTERNS = {
    "step": ["training/global_step", "global_step", "(rollout/)?step", "_step", "steps|iter|iteration|update"],
    "reward": [
        "critic/score/mean",
        "(rollout/)?raw_reward",
        "(rollout/|critic/)?" + _STATISTIC.format("(rewards?|score)"),
    ],
    "accuracy": [
        r"val-core/.*/(acc|reward)/mean@\d+",
        "val/test_score/.*",
        "((eval|val|validation|test)[_/])?acc(uracy)?",
    ],
    "mismatch": [re.escape(key) for key in MISMATCH_MEASURES],
    "entropy": [
        "actor/entropy",
        _STATISTIC.format("entropy"),
        "(actor/)?entropy_loss",
        "approx_entropy",
        "(?!critic).*[_/]entropy",
    ],
    "grad_norm": ["actor[/_]grad_norm", "(policy[/_])?grad(ient)?_norm"],
    "length": [
        "completions/mean_length",
        "(rollout/)?" + _STATISTIC.format("((response|completion)_)?(len|lengths?)"),
        "mean_gen_tokens_per_sample",
    ],
    "truncated": ["response_length/clip_ratio", "completions/clipped_ratio", "(rollout/)?truncated(_ratio)?"],
    "loss": ["(actor/)?(pg_|policy_)?loss"],
    "moments": [re.escape(key) for key in VERL_MOMENTS],
}
_COMPILED = {signal: [re.compile(pattern) for pattern in patterns] for signal, patterns in _PATTERNS.items()}


def canonical(key: str) -> str:
    return plain_name(key).removeprefix("train/")


@lru_cache(maxsize=8192)
def _ranks(key: str) -> dict[str, int]:
    name = canonical(key)
    found = {
        signal: [i for i, pattern in enumerate(patterns) if pattern.fullmatch(name)]
        for signal, patterns in _COMPILED.items()
    }
    return {signal: ranks[0] for signal, ranks in found.items() if ranks}


class Keys:
    def __init__(self, columns: Mapping[str, str] | None = None) -> None:
        """`columns` maps a signal to the user's own key for it."""
        self.columns = dict(columns or {})
        for signal in self.columns:
            if signal not in ("step", *SIGNALS):
                raise UserError(f"--column takes SIGNAL=KEY. {unknown('signal', signal, ('step', *SIGNALS))}")
        self.is_wanted = lru_cache(maxsize=8192)(self._is_wanted)
        self.step_key = lru_cache(maxsize=256)(self._step_key)

    def _is_wanted(self, key: str) -> bool:
        return bool(_ranks(key)) or canonical(key) in map(canonical, self.columns.values())

    def _step_key(self, keys: tuple[str, ...]) -> str | None:
        return self.best("step", keys)

    def best(self, signal: str, keys: Iterable[str]) -> str | None:
        if signal in self.columns:
            return next((key for key in keys if canonical(key) == canonical(self.columns[signal])), None)
        fitting = [key for key in keys if signal in _ranks(key)]
        return min(fitting, key=lambda key: (_ranks(key)[signal], canonical(key)), default=None)
