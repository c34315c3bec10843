import os
import shutil

import pytest
from ladder_by_hand import AXES, HOSTILE, described, entry_runs, rung_run, users_entry
from matplotlib.figure import Figure
from rlzoo.scoring.advice import published_folder
from runs_by_hand import five, learning, on_standard, spike

from rlzoo.board.findings import Finding, Table
from rlzoo.board.site.pages import write_leaderboard
from rlzoo.board.table import build_boards

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="session")
def boards():
    """tis is best under precision, and gspo under lag. dapo is tis again, so those two tie everywhere."""
    middling = dict.fromkeys(AXES, 1)
    return build_boards(
        [
            *entry_runs("tis", middling | {"precision": 3}),
            *entry_runs("dapo", middling | {"precision": 3}, best=0.899),
            *entry_runs("gspo", middling | {"lag": 2}),
            *entry_runs("grpo", dict.fromkeys(AXES, 0)),
            *entry_runs("noise", dict.fromkeys(AXES, 3), best=0.98),
            *entry_runs(users_entry(HOSTILE), {"reuse": 1}, best=0.8),
            *entry_runs("grpo", {"precision": 3}, changes=("engine.replay=r3",)),
            rung_run("tis", "exact", 1, 0.95),
            *five("grpo"),
        ]
    )


@pytest.fixture(scope="session")
def site(boards, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site #1")
    shutil.copy(published_folder() / "real-models.json", folder)
    for name in ("studies", "claims"):
        (folder / name).mkdir()
    Figure((3, 2)).savefig(folder / "claims/figure-10.png")
    words = {"question": "Half the rate?", "method": "By hand.", "conclusion": "Tau is 0.1 <b>."}
    table = Table(caption="Both orders", header=["Entry"], rows=[["tis"]])
    finding = Finding(name="half-rate", kind="test", met=False, runs=3, tables=[table], **words)
    (folder / "studies/half-rate.json").write_text(finding.model_dump_json())
    Figure((3, 2)).savefig(folder / "studies/half-rate.png", dpi=100)
    write_leaderboard(boards, folder)
    return folder


@pytest.fixture(scope="session")
def standard_site(tmp_path_factory):
    """GRPO falls and TIS holds, on two of the conditions. GSPO has run one, and the ladder stands beside them."""
    shapes = {
        "grpo": {"accuracy": learning(0.9, 0.5), "k3_kl": spike(0.002, 20, 0.45, 1)},
        "tis": {"k3_kl": spike(0.002, 2, 0.5, 1)},
        "gspo": {},
    }
    runs = [
        on_standard(name, seed, track, **shape)
        for name, shape in shapes.items()
        for track in ("engine", "quantized")[: 1 if name == "gspo" else 2]
        for seed in (1, 2, 3)
    ]
    for run in runs:
        run.record.algorithm = described(run.record.algorithm.name)
    folder = tmp_path_factory.mktemp("standard")
    write_leaderboard(build_boards([*runs, *entry_runs("grpo", {"precision": 0})]), folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("no chromium on PATH")
    assert chromium, "CI must install chromium"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=[*QUIET.split(), "--disable-sync"])
        yield launched
        launched.close()
