"""slime's flags for an algorithm."""

import shlex

from rlzoo.integrations.limits import BASE_MODEL, BEYOND_A_LOSS, ENTROPY, Host, unmet
from rlzoo.integrations.recipe import (
    GROUP_SIZE,
    NO_BOUND,
    Config,
    Plain,
    Recipe,
    as_plain,
    has_group_advantages,
    shell_lines,
)
from rlzoo.objective.algorithm import Algorithm

HOST = Host(
    "slime",
    "commit 624b824a8",
    (*BEYOND_A_LOSS, ENTROPY, BASE_MODEL),
    own_filter="--dynamic-sampling-filter-path "
    "slime.rollout.filter_hub.dynamic_sampling_filters.check_reward_nonzero_std",
    replay="--use-rollout-routing-replay",
)
LOSS = "rlzoo.integrations.slime.loss"
_PLUG_IN = {
    "--loss-type": "custom_loss",
    "--custom-loss-function-path": LOSS,
    "--custom-megatron-init-path": "rlzoo.integrations.slime.check",
    "--custom-config-path": "rlzoo.yaml",
}
_WHERE = "Add these to your train.py command, and leave out --use-kl-loss. Any --n-samples-per-prompt above 1 will do."


def recipe(algorithm: Algorithm) -> Recipe | str:
    """Or why slime cannot run it. A flag that takes no value is True."""
    own, objective = _own(plain) if (plain := as_plain(algorithm)) else None, algorithm.objective
    if own is None and (reasons := unmet(algorithm, HOST)):
        return reasons[0]
    if not has_group_advantages(algorithm):
        return "slime works out the advantages itself, and has none like its own"
    config: Config = {"--advantage-estimator": "grpo", **(own or _PLUG_IN), "--n-samples-per-prompt": GROUP_SIZE}
    config |= {"--disable-grpo-std-normalization": True} if objective.advantage == "centered" else {}
    config |= {"--calculate-per-token-loss": True} if objective.aggregation == "token-mean" else {}
    lines = shell_lines([flag] if value is True else [flag, str(value)] for flag, value in config.items())
    spec_file = f" Drop any --eps-clip, and first run: echo {shlex.quote(f'rlzoo: {algorithm.name}')} > rlzoo.yaml"
    recent = " Its score centering needs commit 2e5cd7cd or later." * ("--use-score-centering" in config)
    return Recipe(own is not None, config, lines, _WHERE + spec_file * (own is None) + recent)


def _own(plain: Plain) -> Config | None:
    given, weight = plain.settings, plain.weight
    if given["aggregation"] not in ("token-mean", "seq-mean-token-mean") or (weight and weight.is_level != "token"):
        return None
    if plain.loss == "score-centering":
        config = {"--use-score-centering": True, "--score-centering-top-k": given["top_k"]}
    elif plain.loss == "grpo" and None not in (given["eps_low"], given["eps_high"]) and not given["dual_clip"]:
        config = {"--eps-clip": given["eps_low"], "--eps-clip-high": given["eps_high"]}
    else:
        return None
    if weight:
        config |= {"--use-tis": True, "--tis-clip-low": weight.is_low or 0, "--tis-clip": weight.is_high or NO_BOUND}
        if weight.is_mode == "mask":
            config["--custom-tis-function-path"] = "slime.backends.megatron_utils.loss.icepop_function"
    return config
