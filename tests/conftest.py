import signal

import pytest
import torch
from support import Command

torch.set_num_threads(1)
# A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlzoo.runs.drift.PROMPTS", 4)
    return Command(capsys)
