"""The time and memory that `rlzoo diagnose` takes on made-up logs. Arguments are sizes in MB, and logs to keep to."""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from rlzoo.machine import cpu_name

_DIAGNOSE = "import sys; from rlzoo.cli.main import main; sys.exit(main(['diagnose', '--json', sys.argv[1]]))"
_KEYS = ["critic/score/mean", "actor/entropy", "actor/grad_norm", "response_length/mean"]


def verl_line(step: int) -> str:
    keys = _KEYS + [f"timing_s/part_{number}" for number in range(70)]
    return f"step:{step}" + "".join(f" - {key}:{random.uniform(0.5, 0.6)}" for key in keys) + "\n"


def csv_line(step: int) -> str:
    cells = [str(step), *(str(random.uniform(0.5, 0.6)) for _ in range(20))]
    return ",".join(cells if step else ["step", *_KEYS, *(f"other_{number}" for number in range(16))]) + "\n"


def chatty_line(step: int) -> str:
    response = "So we add 12 to both sides of the equation, and then we divide by the coefficient to find that x = 7.\n"
    return response * 100 + f"{ {'reward': random.uniform(0.5, 0.6), 'step': step} }\n"


def main(sizes: list[int], names: list[str]) -> None:
    print(cpu_name())
    random.seed(0)
    for name, line in (("verl.log", verl_line), ("table.csv", csv_line), ("responses.log", chatty_line)):
        for size in sizes if name in (names or [name]) else ():
            with tempfile.TemporaryDirectory() as folder:
                path, steps, written = Path(folder) / name, 0, 0
                with path.open("w") as file:
                    while written < size * 10**6:
                        written += file.write(line(steps))
                        steps += 1
                child = subprocess.Popen([sys.executable, "-c", _DIAGNOSE, path], stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit(f"Diagnosing {name} failed.")
            seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
            print(f"{name}, {size} MB, {steps:,} steps: {seconds:.0f} s of CPU, {peak:.0f} MB at the peak")


if __name__ == "__main__":
    words = sys.argv[1:]
    main([int(each) for each in words if each.isdigit()] or [10, 100], [each for each in words if not each.isdigit()])
