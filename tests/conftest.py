import signal
import sys
from contextlib import suppress

import pytest
import torch
from support import ROOT, Command

torch.set_num_threads(1)
sys.path.append(str(ROOT))  # for experiments/. It comes last, so that an installed rlzoo is still the one tested
# A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
with suppress(ImportError):  # a bare GPU machine has no matplotlib
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    # Fitting a figure's margins takes longer than drawing it, and no test reads them.
    ConstrainedLayoutEngine.execute = lambda *_: None


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
