"""What each trainer calls each quantity. To teach rlzoo another trainer, add its row.

A cell holds regular expressions, separated by spaces, for keys as `keys.canonical` writes them. Where a log has
several keys for a quantity, the earliest here wins, and among measures of mismatch the earliest in MEASURES.
"""

MEASURES = {
    "std": "standard deviation of rho",
    "log_gap": "mean absolute gap in log-prob",
    "gap": "mean absolute gap in probability",
    "factor": "mean of exp |log rho|, less 1",
    "k3": "sqrt(2 k3), an estimate of the std of rho",
    "k2": "sqrt(2 k2), an estimate of the std of rho",
    "k1": "sqrt(2 k1), a noisy estimate of the std of rho",
    "-k1": "sqrt(2 k1), a noisy estimate of the std of rho, from minus k1",
}


def _mean_of(name: str) -> str:
    return f"((avg|mean|average)_)?({name})([_/](avg|mean))?"


NAMES = {
    "verl": {
        "step": "training/global_step",
        "epoch": "training/epoch",
        "reward": "critic/score/mean critic/rewards/mean",
        "accuracy": r"val-core/.*/(acc|reward)/mean@\d+ val/test_score/.*",
        "entropy": "actor/entropy",
        "grad_norm": "actor[/_]grad_norm",
        "truncated": "response_length/clip_ratio",
        "loss": "actor/(pg_|policy_)?loss",
        "gap": "training/rollout_probs_diff_mean",
        "k3": "rollout_corr/k3_kl",
        "k1": "rollout_corr/kl",
        "chi2": "rollout_corr/chi2_token",
        "weight": "rollout_corr/rollout_is_mean",
        "masked": "rollout_corr/rollout_(rs|is)_masked_fraction",
    },
    "EasyR1": {"reward": "reward/overall", "accuracy": "val/accuracy_reward val/reward_score"},
    "TRL": {
        "reward": "objective/scores ppo/mean_scores env/reward_mean",
        "entropy": "policy/entropy_avg",
        "length": "completions/mean_length",
        "truncated": "completions/clipped_ratio",
        "loss": "loss/policy_avg",
        "log_gap": "sampling/sampling_logp_difference/mean",
        "weight": "sampling/importance_sampling_ratio/mean",
        "interval": "logging_steps",
    },
    "ms-swift": {"step": "global_step/max_steps", "truncated": "response_clip_ratio"},
    "slime": {
        "reward": "(rollout/)?raw_reward",
        "length": "rollout/response_len(gths|/mean)",
        "truncated": "rollout/truncated(_ratio)?",
        "log_gap": "train_rollout_logprob_abs_diff",
        "k3": "mis_k3_kl",
        "k1": "mis_kl",
        "weight": "mis_is_ratio_mean_final tis",
    },
    "OpenRLHF": {"loss": "act_loss", "k1": "vllm_kl"},
    "SkyRL": {
        "step": "trainer/global_step",
        "reward": "reward/avg_raw_reward loss/avg_final_rewards",
        "accuracy": "eval/all/(pass_at_1|avg_score)",
        "entropy": "policy/policy_entropy",
        "grad_norm": "policy/(raw_)?grad_norm",
        "length": "generate/avg_num_tokens",
        "loss": "policy/(final|policy)_loss",
        "log_gap": " ".join(
            f"{owner}{name}_logprobs_abs_diff_mean"
            for name in ("rollout_train", "minibatch_rollout")
            for owner in ("policy/", "policy/loss_metrics/", "")
        ),
        "weight": "policy/(loss_metrics/)?is_ratio_mean",
    },
    "NeMo-RL": {
        "reward": "avg_total_reward",
        "accuracy": "validation_results/accuracy",
        "entropy": "approx_entropy",
        "length": "mean_gen_tokens_per_sample mean_generation_length",
        "factor": "token_mult_prob_error",
        "k3": "gen_kl_error generation_kl_error",
        "weight": "sampling_importance_ratio",
        "staleness": "avg_trajectory_age",
    },
    "prime-rl": {
        "reward": "reward/all/mean",
        "entropy": "entropy/all/mean",
        "grad_norm": "optim/grad_norm",
        "length": "(decode|completion)_len(/all)?/mean seq_length",
        "truncated": "truncation is_truncated(/all)?/mean",
        "k3": "mismatch_kl mismatch_kl/mean mismatch_kl/all/mean",
        "staleness": "off_policy_level(/all)?(/mean)?",
    },
    "AReaL": {
        "step": "train_step",
        "reward": "(ppo|grpo)_actor/task_reward(/avg)?",
        "accuracy": "eval-rollout/reward",
        "entropy": "(ppo|grpo)_actor/(update/)?entropy(/avg)?",
        "grad_norm": "(ppo|grpo)_actor/(update/)?grad_norm",
        "length": "(ppo|grpo)_actor/seq_len(/avg)?",
        "loss": "(ppo|grpo)_actor/(update/)?actor_loss(/avg)?",
        "weight": "(ppo|grpo)_actor/(update/)?behave_imp_weight(/avg)?",
        "-k1": " ".join(
            f"{actor}_actor/{phase}behave_approx_kl{mean}"
            for actor in ("ppo", "grpo")
            for phase in ("update/", "")
            for mean in ("/avg", "")
        ),
    },
    "tinker-cookbook": {
        "reward": "env/all/reward/total",
        "accuracy": "test/env/all/correct",
        "entropy": "optim/entropy",
        "length": "env/all/ac_tokens_per_turn",
        "k2": "optim/kl_sample_train_v2",
        "k1": "optim/kl_sample_train_v1",
    },
    "any": {
        "step": "global_steps? (rollout/|eval[_/]|training_)?step _step steps|iter|iteration|update rollout(_id)?",
        "epoch": "epoch",
        "rank": "(local_|global_)?rank",
        "run": "run(_name|_id)?|exp(eriment)?(_name)?|algo(rithm)?|method|variant|model|config|arm|condition|trial",
        "split": "split|phase|mode|stage",
        "reward": " ".join(
            f"(rollout/|critic/|train_)?{_mean_of(name)}" for name in ("rewards?", "(total|episode)_reward", "score")
        ),
        "accuracy": "(eval|val|validation|test)[_/]acc(uracy)? acc(uracy)?",
        "entropy": f"{_mean_of('entropy')} (actor/)?entropy_loss (?!critic).*[_/]entropy",
        "grad_norm": "(policy_)?grad(ient)?_norm",
        "length": " ".join(
            f"(rollout/)?{_mean_of(name)}" for name in ("(response|completion)_(len|lengths?)", "len|lengths?")
        ),
        "truncated": "truncat(ed|ion)(_(ratio|rate|share|frac|fraction))? (frac|fraction)_truncated",
        "loss": "(pg_|policy_)?loss",
        "staleness": f"(.*[_/])?{_mean_of('staleness')}(?<!max_staleness)",
        "part": r"rewards?/(?!.*(len|penalt|kl|std|max|min|raw|all|pass|chosen|rejected|margin))\w+(/mean)?",
        "std": "mismatch",
        "k3": "k3_kl",
    },
}
