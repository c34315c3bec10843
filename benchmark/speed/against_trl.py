"""`make speed`: TRL and rlzoo in turn, on the same work. Its argument is the Python of TRL's environment."""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median, quantiles

from rlzoo.machine import cpu_name

HERE, ROUNDS, PHASES = Path(__file__).parent, 3, ("sampling", "scoring", "updating")
_QUIET = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def main(trl_python: str) -> None:
    commands = {
        "trl": [trl_python, str(HERE / "time_trl.py")],
        "rlzoo": [sys.executable, str(HERE / "time_rlzoo.py")],
        "rlzoo_no_kernel": [sys.executable, str(HERE / "time_rlzoo.py"), "--no-kernel"],
    }
    cycles: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    # In rounds, so that a change in the machine's load falls on all of them.
    for _ in range(ROUNDS):
        for name, command in commands.items():
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | _QUIET)
            if done.returncode:
                sys.exit(f"Timing {name} failed:\n{done.stderr[-3000:]}")
            cycles[name] += json.loads(done.stdout.splitlines()[-1])
    print(f"{cpu_name()}, one thread. Milliseconds a cycle: the median of {len(cycles['trl'])} (and its quartiles).")
    seconds = {}
    for name, timed in cycles.items():
        low, seconds[name], high = quantiles(each["total"] for each in timed)
        split = ", ".join(f"{phase} {1000 * median(each[phase] for each in timed):.0f}" for phase in PHASES)
        print(f"{name:<16}{1000 * seconds[name]:5.0f} ({1000 * low:.0f} to {1000 * high:.0f}): {split}")
    speedups = {
        "speedup_over_trl": round(seconds["trl"] / seconds["rlzoo"], 2),
        "speedup_without_kernel": round(seconds["trl"] / seconds["rlzoo_no_kernel"], 2),
    }
    print(json.dumps(speedups | {"seconds": seconds, "cpu": cpu_name()}))


if __name__ == "__main__":
    main(sys.argv[1])
