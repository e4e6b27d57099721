"""The folder of a training run's checkpoints."""

import fcntl
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from genrecon.schema.base import InputError
from genrecon.training.publish import Target

RUN_FORMAT = 1


def digest(tensors: Iterable[Tensor]) -> str:
    hasher = hashlib.sha256()
    for tensor in tensors:
        hasher.update(tensor.contiguous().numpy().data)
    return hasher.hexdigest()[:16]


@contextmanager
def workspace(target: Target, inputs: Mapping[str, object], restart: bool) -> Iterator[Path]:
    """A run goes on only with the same `inputs`. The folder is removed only when the run succeeds."""
    folder = target.folder.with_name(f".training-{target.name}")
    folder.mkdir(exist_ok=True)
    run, record = {"format": RUN_FORMAT, **inputs}, folder / "run.json"
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{target.name} is being trained by another process") from None
        checkpoints = list(folder.glob("*.pt"))
        if checkpoints and not restart:
            before = json.loads(record.read_bytes())
            if differences := [f"{key} {before.get(key)}" for key in run if before.get(key) != run[key]]:
                raise InputError(
                    f"an unfinished run of {target.name} had {', '.join(differences)};"
                    " repeat its command to go on, or give --restart to discard it"
                )
        else:
            for checkpoint in checkpoints:
                checkpoint.unlink()
            record.write_text(json.dumps(run))
        yield folder
        shutil.rmtree(folder)
