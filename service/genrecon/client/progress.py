"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[str, float, float | None], None]


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[Show]:
    """Gives `show(label, fraction, loss)`. Where standard error is no terminal, only the end is printed."""
    if not shown:
        yield lambda label, fraction, loss: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[loss]}"),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=1, loss="")

        def show(label: str, fraction: float, loss: float | None) -> None:
            bar.update(
                task, description=label, completed=fraction, loss="" if loss is None else f"F = {loss:.3g}"
            )

        yield show
