"""A kept checkpoint as a model in Hugging Face format."""

import shutil
import tempfile
from pathlib import Path

from rlzoo.engine.embedded.backend import embedded_learner
from rlzoo.engine.models.load_model import load_model, model_folder, weights_hash
from rlzoo.engine.protocols import Learner
from rlzoo.errors import UserError
from rlzoo.files.tensors import disk_errors
from rlzoo.files.writing import make_folder
from rlzoo.runs.checkpoints import Checkpoint, learner_state, link_checkpoint
from rlzoo.runs.code_settings import without_code
from rlzoo.runs.open_backend import open_backend
from rlzoo.runs.stored import read_record
from rlzoo.tasks.task import Task


def write_model(learner: Learner, folder: Path) -> None:
    """Under another name first, so that a folder of this name is always a whole model."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    with disk_errors():
        learner.export(partial)
    shutil.rmtree(folder, ignore_errors=True)
    partial.replace(folder)


def export(checkpoint: Checkpoint, out: Path, ray_address: str | None = None) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists already, and is left as it is. Choose another --out.")
    record = read_record(checkpoint.run)
    settings, out = without_code(record.settings), out.resolve()
    model = model_folder(settings.model.source)
    if weights_hash(model) != record.hashes.weights:
        raise UserError(f"{settings.model.source} no longer holds the weights that {checkpoint.run} started from.")
    make_folder(out.parent)
    state = learner_state(checkpoint.folder)
    if not settings.engine.on_cluster:
        learner = embedded_learner(load_model(model, settings.engine), settings)
        learner.load_state_dict(state)
        write_model(learner, out)
        return
    # Beside the model, since the workers must see it too.
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        link_checkpoint(checkpoint.folder, Path(scratch))
        # Nothing is sampled, so any task will do. The run's own could be a file of code.
        with open_backend(model, settings, Task(vocabulary=1), Path(scratch), ray_address, check=False) as backend:
            backend.learner.load_state_dict(state)
            write_model(backend.learner, out)
