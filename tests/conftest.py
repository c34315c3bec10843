import pytest
import torch
from support import Command

torch.set_num_threads(1)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
