"""Runs of a suite that copies a published protocol, beside that protocol's outcome."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from rlzoo.board.large_runs import read_sources
from rlzoo.board.results import Results
from rlzoo.runs.suite import Suite


def beside_protocol(results: Results, suite: Suite) -> Iterator[dict[str, Any]]:
    """A row for each entry on each track that copies a set-up. Accuracy is at the last evaluation, as theirs is."""
    for track, runs in results.table.by_track.items():
        copied = suite.tracks[track].copies if track in suite.tracks else None
        twins = [(each, setup) for each in (read_sources() if copied else ()) for setup in each.setups]
        for source, setup in (twin for twin in twins if twin[1].name == copied):
            for name, own in runs.by_algorithm.items():
                same = (run for run in setup.runs if run.spec == name or run.method == suite.published_as.get(name))
                theirs, tested = next(same, None), [each["accuracy"].values for each in own.histories]
                yield {
                    "track": track,
                    "algorithm": name,
                    "accuracy": fmean(each[-1] for each in tested) if all(map(len, tested)) else None,
                    "collapsed": len(own.values("collapse")),
                    "seeds": len(own),
                    "published_method": theirs and theirs.method,
                    "published_accuracy": theirs and setup.accuracy(theirs),
                    "published_outcome": theirs and theirs.outcome,
                    "url": source.url,
                    "modified": list(own[0].record.suite.changes),
                }
