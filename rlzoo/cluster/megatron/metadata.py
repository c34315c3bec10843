"""A distributed checkpoint's index is a pickle. This reads it without letting it run any code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import FileSystemReader, Metadata

from rlzoo.errors import UserError, first_line

_RECORDS = "Metadata MetadataIndex StorageMeta TensorStorageMetadata ChunkStorageMetadata TensorProperties"
_ALLOWED = {
    "torch.distributed.checkpoint.metadata": {*_RECORDS.split(), "_MEM_FORMAT_ENCODING"},
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.serialization": {"_get_layout"},
    "torch": {"Size", "float32", "bfloat16"},
    "pathlib": {"PosixPath"},
    "pathlib._local": {"PosixPath"},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"it names {module}.{name}, which no checkpoint of rlzoo holds")
        return super().find_class(module, name)


class SafeReader(FileSystemReader):
    """torch reads the tensors themselves with `weights_only`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        try:
            with (folder / ".metadata").open("rb") as file:
                self._index = _Unpickler(file).load()
            if not all(isinstance(each.size, torch.Size) for each in self._index.state_dict_metadata.values()):
                raise ValueError("it lists something other than tensors")
        except Exception as error:  # a damaged pickle can raise anything
            raise UserError(
                f"{folder / '.metadata'} cannot be read: {first_line(error)}. "
                "Restore it, or delete the run's checkpoint to start again."
            ) from None

    def read_metadata(self, *_: Any, **__: Any) -> Metadata:
        return self._index
