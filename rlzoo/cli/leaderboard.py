from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from rlzoo.cli.common import Outcome, PaperOptions, records, require_at_least
from rlzoo.errors import UserError
from rlzoo.files.text import printable

if TYPE_CHECKING:
    from rlzoo.board.results import Results

_PUBLISHED = Path("leaderboard")


@dataclass(frozen=True)
class Options(PaperOptions):
    """Rank stored runs or other trainers' logs, and write their site.

    Example: rlzoo leaderboard runs/mine --beside grpo tis --table board.tex --curves curves.pdf
    """

    folders: Positional[tuple[str, ...]] = ()
    """Folders of runs, results files, and logs as PATH or NAME=PATH. By default, the published results.
    With --verify, a word that is no path names an entry."""
    out: Path | None = None
    """Where to write. By default, the first folder, or leaderboard/ with --publish."""
    beside: tuple[str, ...] = ()
    """Published entries to set beside your own, on the tracks that you ran."""
    curves: tuple[Path, ...] = ()
    """Draw accuracy, reward, k3 and entropy against the step, with bands over seeds, as .pdf, .svg or .png."""
    publish: bool = False
    """Add the runs to the results under --out, in compact form, and write its pages again."""
    check: bool = False
    """Write nothing. Fail if the pages differ from what the results give, or an algorithm has changed since it ran."""
    verify: bool = False
    """Run entries again, and compare them with their stored runs. By default, every entry of the folders."""
    tracks: tuple[str, ...] = ()
    """With --verify, only these tracks."""
    seeds: tuple[int, ...] = ()
    """With --verify, only these seeds."""
    sample: int | None = None
    """With --verify, only this many of each entry's runs, drawn at random."""
    trust: tuple[str, ...] = ()
    """With --check or --verify, the files that a stored run may have run: an algorithm, a suite or a reward."""


def run(options: Options) -> Outcome:
    if options.publish + options.check + options.verify > 1:
        raise UserError("Give only one of --publish, --check and --verify.")
    if (options.tracks or options.seeds or options.sample) and not options.verify:
        raise UserError("--tracks, --seeds and --sample have no effect without --verify.")
    if (options.table or options.figure or options.curves or options.beside) and (options.check or options.verify):
        raise UserError("--check and --verify write nothing, so leave out --table, --figure, --curves and --beside.")
    if options.beside and (options.publish or not options.folders):
        raise UserError("--beside needs a folder of your own runs, and does not go with --publish.")
    if options.verify and not options.folders:
        raise UserError("Name the entry, the results file or the folder to verify, as in: --verify tis")
    require_at_least(1, sample=options.sample)
    options.require_kinds(options.curves)
    from rlzoo.api.loading import load_results
    from rlzoo.board.folder import published_folder

    entries = [word for word in options.folders if options.verify and not Path(word).exists()]
    named = [Path(word) for word in options.folders if word not in entries]
    folders = named or [_PUBLISHED if _PUBLISHED.is_dir() else published_folder()]
    if options.verify:
        from rlzoo.cli.verifying import verify_entries

        return verify_entries(folders, entries, options.tracks, options.seeds, options.sample, options.trust)
    if options.check:
        return _check(folders, options.out or folders[0], options.trust)
    if options.publish:
        from rlzoo.board.publishing import publish_to
        from rlzoo.runs.results import find_runs

        out = options.out or _PUBLISHED
        results = publish_to((run for folder in folders for run in find_runs(folder)), out)
    else:
        results = load_results(folders, columns=options.columns())
        own = folders[0].parent if folders[0].is_file() else folders[0]
        installed = not named and folders[0] == published_folder()
        out = options.out or (Path("runs/leaderboard") if installed or not results.table[-1].stored else own)
    if options.beside:
        return _beside(options, results)
    written = _write(results, out)
    _write_for_paper(options, results)

    def show() -> None:
        from rlzoo.cli.show.board import print_results

        print_results(results)
        print(printable(f"\nWritten: {', '.join(map(str, written))}"))

    return Outcome(results.as_dict(), show)


def _beside(options: Options, own: "Results") -> Outcome:
    """It writes only the files that were asked for, so the folder's own pages stay those of its runs."""
    import pandas as pd

    from rlzoo.board.published import beside_published
    from rlzoo.cli.show.board import print_results
    from rlzoo.cli.show.tables import print_frame

    if not own.table.runs:
        raise UserError("--beside needs runs of rlzoo. Other trainers' logs are never ranked among the published ones.")
    results = beside_published(own.table, options.beside)
    _write_for_paper(options, results)
    gaps = pd.DataFrame(
        {"yours": name, "rival": rival} | gap
        for name in own.table.by_algorithm
        for rival in results.table.by_algorithm
        for gap in (results.differences(name, rival) if rival not in own.table.by_algorithm else ())
        if gap["score"] == "score"
    )

    def show() -> None:
        print_results(results)
        if len(gaps):
            shown = gaps.drop(columns=["score", "first", "second"]).astype({"seeds_needed": "Int64"})
            names = {"low": "difference_low", "high": "difference_high"}
            print_frame("Your score less each rival's", shown.rename(columns=names))
            print(
                "seeds_needed is how many seeds each side needs to show a difference of this size four times in five. "
                "It is blank after one seed, which says nothing of the scatter, and where it would be over 1,000."
            )

    return Outcome(results.as_dict() | {"differences": records(gaps)}, show)


def _write_for_paper(options: Options, results: "Results") -> None:
    if not (options.table or options.figure or options.curves):
        return
    from rlzoo.board.cells import paper_rows
    from rlzoo.board.figures.paper import leaderboard_figure, save_figure
    from rlzoo.board.figures.plots import curves_by_track

    table, histories = results.leaderboard(), results.table.histories
    options.save(table, lambda: leaderboard_figure(table), paper_rows(results))
    tracks = {
        track: {name: own.histories for name, own in runs.by_algorithm.items()}
        for track, runs in results.table.by_track.items()
    }
    # Other trainers' logs each have a measure of their own.
    gap = "k3_kl" if all(len(each["k3_kl"]) for each in histories) else "mismatch"
    for path in options.curves:
        save_figure(curves_by_track(tracks, ("accuracy", "reward", gap, "entropy")), path)


def _write(results: "Results", out: Path) -> list[Path]:
    from rlzoo.board.foreign import TRACK
    from rlzoo.board.results import Results
    from rlzoo.board.table import Table
    from rlzoo.board.templates import require_ours
    from rlzoo.files.writing import make_folder, to_json, write_text

    ours, logs = (Table(row for row in results.table if bool(row.stored) is own) for own in (True, False))
    if ours:
        from rlzoo.board.site.pages import write_site
        from rlzoo.integrations.recipes import recipes_of

        write_site(Results(ours), out, recipes_of)
    if logs:
        require_ours(out / f"{TRACK}.json")
        make_folder(out)
        write_text(out / f"{TRACK}.json", to_json(Results(logs).as_dict(), indent=2) + "\n")
    return [out / name for name, table in (("index.html", ours), (f"{TRACK}.json", logs)) if table]


def _check(folders: Sequence[Path], out: Path, trusted: Sequence[str]) -> Outcome:
    from rlzoo.board.results import read_results
    from rlzoo.board.site.pages import stale_pages
    from rlzoo.integrations.recipes import recipes_of
    from rlzoo.runs.rerun import changed_algorithms, picked_seeds

    results = read_results(folders)
    changed, stale = changed_algorithms(results.table.runs, trusted), stale_pages(results, out, recipes_of)
    problems = [f"{out / name} differs from what the results give. Run: rlzoo leaderboard {out}" for name in stale]
    problems += [f"{name} has changed behaviour since it ran. Run it again and publish it." for name in changed]
    problems += picked_seeds(run for run in results.table.runs if run.is_compact)
    verdict = "" if problems else "The pages match the results, and every algorithm behaves as it did.\n"
    result = {"stale_pages": stale, "changed_algorithms": changed}
    return Outcome(result, lambda: print(verdict, end=""), int(bool(problems)), "\n".join(problems))
