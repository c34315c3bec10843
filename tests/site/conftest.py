import os
import shutil

import pytest
from matplotlib.figure import Figure
from runs_by_hand import HOSTILE, described, doubling, entry, steady

from rlzoo.board.findings import Finding, Table
from rlzoo.board.folder import published_folder
from rlzoo.board.results import Results
from rlzoo.board.site.pages import write_site
from rlzoo.board.table import tabulate
from rlzoo.integrations.recipes import recipes_of
from rlzoo.runs.record import AlgorithmRecord
from rlzoo.runs.suite import load_suite

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
ENDS = {
    "tis": {"routing": 0.9, "quantized": 0.9, "async": 0.8},
    "dapo": {"routing": 0.9, "quantized": 0.9, "async": 0.8},
    "gspo": {"routing": 0.9, "quantized": 0, "async": 0.9},
    "grpo": {"routing": 0, "quantized": 0, "async": 0},
    "noise": {"routing": 0.98, "quantized": 0.98, "async": 0.98},
}
SOURCE = 'class Mine:\n    """Mine </code><img src=x>."""\n    formula = "u = A < 1"\nraise SystemExit\n'


@pytest.fixture(scope="session")
def results():
    """tis is best on quantized, and gspo on async. dapo is tis again, so those two tie. Nothing has run reuse."""
    runs = [
        run
        for name, tracks in ENDS.items()
        for track, end in tracks.items()
        for run in entry(
            described(name),
            [end and end + luck for luck in (-0.01, 0, 0.01)],
            [track],
            k3_kl=doubling(1 if end else 5),
            clip_fraction=steady(0.0125),
        )
    ]
    mine = AlgorithmRecord(name=HOSTILE, settings={"<i>": "</td>"}, parts=("mine",), files={"mine": SOURCE})
    runs += entry(mine, (0.7, 0.71), ["async"]) + entry(described("tis"), [0.95], ["exact"], k3_kl=steady(0))
    runs += entry(described("grpo"), [0.9], ["routing"], suite=load_suite("standard", ["engine.replay=r3"]))
    return Results(tabulate(runs))


@pytest.fixture(scope="session")
def site(results, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site #1")
    shutil.copytree(published_folder() / "claims", folder / "claims")
    (folder / "studies").mkdir()
    words = {"question": "Does it last?", "method": "By hand.", "conclusion": "Tau is 0.1 <b>."}
    table = Table(caption="Both orders", header=["Entry"], rows=[["tis"]])
    finding = Finding(name="lasting-error", kind="test", suite="standard", met=False, runs=3, tables=[table], **words)
    (folder / "studies/lasting-error.json").write_text(finding.model_dump_json())
    Figure((3, 2)).savefig(folder / "studies/lasting-error.png", dpi=100)
    write_site(results, folder, recipes_of)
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
