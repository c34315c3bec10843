"""The two documented installs that bring next to nothing, each in a new environment that has only torch."""

import os
import shlex
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from recipes import block
from support import ROOT

# torch declares SymPy too, but computes without it.
WITH_TORCH = ("torch", "typing_extensions", "pip")
LOSSES = """
import importlib.util, numpy, torch, rlzoo
import rlzoo.files.dumps, rlzoo.integrations.skyrl, rlzoo.integrations.slime, rlzoo.integrations.step_advantages
from rlzoo.objective.samples import sample_batch
from rlzoo.objective.sources import installed

assert not any(map(importlib.util.find_spec, ("pandas", "sympy", "matplotlib", "scipy")))
for name in installed():
    algorithm = rlzoo.algorithm(name)
    batch = sample_batch(algorithm, algorithm.advantages(torch.eye(4)), 0, 0.01, 0.0005)
    batch.logp.requires_grad_()
    algorithm.loss(batch).loss.backward()
    assert batch.logp.grad.isfinite().all() and batch.logp.grad.any(), name
assert rlzoo.discrepancy(batch.old_logp, batch.rollout_logp, batch.mask)["mismatch"] > 0
rlzoo.files.dumps.write_dump("dump.safetensors", batch.old_logp, batch.rollout_logp, batch.mask)
print(numpy.__version__)
"""


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    site = next((tmp_path / "bare").glob("lib/*/site-packages"))
    for installed in map(distribution, WITH_TORCH):
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            (site / name).symlink_to(installed.locate_file(name))
    return tmp_path / "bare" / "bin" / "python"


@pytest.fixture
def checkout(tmp_path):
    unneeded = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "docs")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=unneeded)


def test_the_light_install_leaves_numpy_1_and_runs_every_loss(python, checkout, tmp_path):
    run(python, "-m", "pip", "install", "--no-compile", "numpy==1.26.4")
    for line in block("Installing", "text").splitlines():
        run(python, "-m", *shlex.split(line), cwd=checkout)
    assert run(python, "-c", LOSSES, cwd=tmp_path).strip() == "1.26.4"


def test_the_plug_ins_import_nothing_that_the_light_install_lacks():
    lacking = ("matplotlib", "gymnasium", "tyro", "latex2sympy2_extended", "scipy")
    plug_ins = "import rlzoo.integrations.trl.trainer, rlzoo.integrations.trl.watch, rlzoo.integrations.verl.plugin"
    run(sys.executable, "-c", f"import sys; sys.modules.update(dict.fromkeys({lacking})); {plug_ins}")


def test_the_bare_gpu_tests_run_from_a_checkout_with_a_few_wheels_and_no_index(python, checkout):
    run("make", "wheels", f"PYTHON={sys.executable}", cwd=checkout)
    assert sum(path.stat().st_size for path in Path(checkout, "dist/wheels").iterdir()) < 30e6
    offline = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    offline |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
    assert " passed" in run("make", "test-bare-gpu", f"PYTHON={python}", "DEVICE=cpu", cwd=checkout, env=offline)
