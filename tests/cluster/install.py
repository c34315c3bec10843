"""Installs the cluster extra without its GPU packages, into the environment that runs this."""

import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

ROOT = Path(__file__).parents[2]


def install(*arguments):
    constraint = ("--constraint", ROOT / "constraints.txt")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *constraint, *arguments], check=True)


install("--no-deps", "vllm==0.33.0")
listed = [each for each in requires("vllm") if "extra ==" not in each]
# vLLM lists what every platform needs first. From its own pin of torch on, the rest are for GPUs.
common = listed[: next(index for index, each in enumerate(listed) if each.startswith("torch=="))]
install("--no-warn-conflicts", *common, "megatron-core==0.16.1", "ray==2.60.0", "pytest", "--editable", ROOT)
