"""Runs that were made from a user's file become the entry's own, once the same code is installed under that name."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlzoo.files.writing import make_folder
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.job import Job, describe
from rlzoo.runs.record import Record
from rlzoo.runs.stored import read_record, run_folders


def adopt_runs(jobs: Sequence[Job], root: Path) -> Iterator[str]:
    """Moves each such run to its job's folder, and says what it renamed. A file that is asked for keeps its runs."""
    asked = {job.algorithm.name for job in jobs}
    for folder in run_folders(root):
        stored = read_record(folder)
        if not stored.algorithm.files or stored.algorithm.name in asked or not stored.is_over:
            continue
        for job in (job for job in jobs if _may_adopt(job, stored)):
            wanted = describe(job)[0]
            if stored.identity() == wanted.identity():
                renamed = {"name": job.algorithm.name, "files": {}, "helpers": wanted.algorithm.helpers}
                RunFolder(folder, stored).update(algorithm=stored.algorithm.model_copy(update=renamed))
                make_folder(job.folder.parent)
                folder.rename(job.folder)
                with contextlib.suppress(OSError):  # other seeds may still be there
                    folder.parent.rmdir()
                yield f"{stored.algorithm.name} has the code of {job.algorithm.name}, so its runs now bear that name."
                break


def _may_adopt(job: Job, stored: Record) -> bool:
    parts = job.algorithm.description.parts
    is_installed = all(part.target for part in parts)
    same = (job.track, job.seed, tuple(job.algorithm.parts)) == (
        stored.track,
        stored.settings.seed,
        stored.algorithm.parts,
    )
    return is_installed and same and not job.folder.exists()
