"""Train, rank and compare from Python. It takes under a minute, and writes under runs/example."""

import rlzoo

small = {"rollout.prompts": 8, "evaluation.problems": 32}

run = rlzoo.train("gspo+tis", out="runs/example/one", steps=10, set=small)
print(run.metrics[["step", "reward", "mismatch", "entropy"]].tail(3))
print(run.samples[["prompt", "response", "reward"]].tail(3))
print(rlzoo.diagnose(run.folder)[0]["verdict"])

results = rlzoo.run_benchmark(
    ["grpo", "tis"], out="runs/example/two", tracks="routing", steps=10, seeds=[1, 2], set=small
)
print(results.metrics.groupby("algorithm")["mismatch"].median())
print(results.compare("grpo", "tis"))

board = rlzoo.published()
print(board.leaderboard()[["rank", "algorithm", "score", "growth", "entropy_stability", "accuracy", "held_share"]])
print(board.scores.pivot_table("accuracy", "algorithm", "track").round(2).to_string())
