"""`make speed`: TRL and rlzoo in turn, on the same work.

Its argument is the Python of TRL's environment. After that may come `short`, `long` or `moe`, from work.py.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median, quantiles

import work

from rlzoo.engine.models.load_model import model_folder
from rlzoo.machine import cpu_name

HERE, WORK, PHASES = Path(__file__).parent, work.chosen(), ("sampling", "scoring", "updating")
_QUIET = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def _prepare_model() -> None:
    import transformers

    real = model_folder(work.WORKS["short"].model)  # downloads it, since the timed processes stay offline
    if WORK is work.WORKS["moe"]:
        transformers.set_seed(0)
        (tokenizer := transformers.AutoTokenizer.from_pretrained(real)).save_pretrained(WORK.model)
        words = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "tie_word_embeddings": True}
        config = transformers.AutoConfig.for_model("granitemoe", **work.MOE, **words)
        transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(WORK.model)


def main(trl_python: str) -> None:
    commands = {
        "trl": [trl_python, str(HERE / "time_trl.py")],
        "rlzoo": [sys.executable, str(HERE / "time_rlzoo.py")],
        "rlzoo_no_kernel": [sys.executable, str(HERE / "time_rlzoo.py"), "--no-kernel"],
    }
    if not WORK.is_start:
        _prepare_model()
        commands = {name: [*commands[name], *sys.argv[2:]] for name in ("trl", "rlzoo")}
    cycles: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    # In rounds, so that a change in the machine's load falls on all of them.
    for _ in range(WORK.rounds):
        for name, command in commands.items():
            done = subprocess.run(command, capture_output=True, text=True, env=os.environ | _QUIET)
            if done.returncode:
                sys.exit(f"Timing {name} failed:\n{done.stderr[-3000:]}")
            cycles[name] += json.loads(done.stdout.splitlines()[-1])
    print(f"{cpu_name()}, one thread. CPU milliseconds a cycle: median of {len(cycles['trl'])} (and its quartiles).")
    seconds, peaks = {}, {name: max(each["peak_gb"] for each in timed) for name, timed in cycles.items()}
    for name, timed in cycles.items():
        low, seconds[name], high = quantiles((each["total"] for each in timed), method="inclusive")
        split = ", ".join(f"{phase} {1000 * median(each[phase] for each in timed):.0f}" for phase in PHASES)
        spread = f"{1000 * low:.0f} to {1000 * high:.0f}"
        print(f"{name:<16}{1000 * seconds[name]:5.0f} ({spread}): {split}; {peaks[name]:.2f} GB")
    labels = {"rlzoo": "speedup_over_trl", "rlzoo_no_kernel": "speedup_without_kernel"}
    speedups = {label: round(seconds["trl"] / seconds[name], 2) for name, label in labels.items() if name in seconds}
    print(json.dumps(speedups | {"seconds": seconds, "peak_gb": peaks, "cpu": cpu_name()}))


if __name__ == "__main__":
    main(sys.argv[1])
