"""`make scaling`: the whole `rlzoo bench` command, start-up and the plot included, on one core and then on two."""

import json
import os
import subprocess
import sys
import tempfile
import time

# A quarter of each run's steps, to spare time. Start-up then weighs four times as much as in whole runs.
ALGORITHMS, SEEDS, STEPS = ("gspo", "tis"), ("1", "2"), "300"


def seconds_on(cores: set[int], *flags: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [sys.executable, "-m", "rlzoo", "bench", *flags, "--out", folder]
        subprocess.run(command, check=True, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, cores))
        return time.perf_counter() - began


def main() -> None:
    available, runs = sorted(os.sched_getaffinity(0)), len(ALGORITHMS) * len(SEEDS)
    if len(available) < 2:
        sys.exit("This needs two cores.")
    seconds_on({available[0]}, "grpo", "--tracks", "routing", "--seeds", "1", "--steps", "1")  # builds the kernel
    one, two = (
        seconds_on(set(available[:count]), *ALGORITHMS, "--tracks", "routing", "--seeds", *SEEDS, "--steps", STEPS)
        for count in (1, 2)
    )
    print(f"{runs} runs of {STEPS} steps: {one:.0f} s on one core, {two:.0f} s on two.")
    print(json.dumps({"two_core_speedup": round(one / two, 2)}))


if __name__ == "__main__":
    main()
