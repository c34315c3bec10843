"""Writing a leaderboard: its JSON, its README with their pictures, and the site."""

from collections.abc import Iterable
from pathlib import Path

from rlzoo.board.figures.featured import featured
from rlzoo.board.results import Results
from rlzoo.board.site.content import picture_name
from rlzoo.board.site.texts import PAGES, RecipesOf, site_texts
from rlzoo.board.table import Table
from rlzoo.board.templates import MARK, require_ours
from rlzoo.files.writing import make_folder, write_text


def _stored(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _left_over(folder: Path, names: Iterable[str]) -> list[str]:
    """Our pages that the results no longer give. Each page states its name, so a user's copy of one is spared."""
    others = {f"{PAGES}/{path.name}": path for path in (folder / PAGES).glob("*.html")}
    return [
        name
        for name in sorted(others.keys() - set(names))
        if f"{MARK} as {others[name].name} " in _stored(others[name])[:400]
    ]


def _on_common_seeds(runs: Table, labels: Iterable[str]) -> Table:
    """A leader's further seeds would hide the other's lines. Entries with no seed in common keep all of theirs."""
    common = set(runs.seeds).intersection(*(runs.by_algorithm[label].seeds for label in labels))
    return Table(row for row in runs if row.seed in common) if common else runs


def write_site(results: Results, folder: Path, recipes_of: RecipesOf) -> None:
    from rlzoo.board.figures.plots import run_curves, save_png  # matplotlib is slow to load, and --check needs none

    texts = site_texts(results, folder, recipes_of)
    pictures = {picture_name(track): results.table.by_track[track] for track in results.conditions}
    require_ours(*(folder / name for name in (*texts, *pictures)))
    make_folder(folder / PAGES)
    for name, text in texts.items():
        if _stored(folder / name) != text:
            write_text(folder / name, text)
    for name in _left_over(folder, texts):
        (folder / name).unlink()
    for name, runs in pictures.items():
        pair = featured(runs, 2)
        save_png(run_curves(_on_common_seeds(runs, pair), pair), folder / name)


def stale_pages(results: Results, folder: Path, recipes_of: RecipesOf) -> list[str]:
    """The pages whose text is not what the results give. PNGs are left out: their bytes vary with matplotlib."""
    texts = site_texts(results, folder, recipes_of)
    return [name for name, text in texts.items() if _stored(folder / name) != text] + _left_over(folder, texts)
