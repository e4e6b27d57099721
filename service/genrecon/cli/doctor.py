"""`genrecon doctor`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import typer

from genrecon.cli.options import Device

if TYPE_CHECKING:
    from genrecon.engine import Engine

# Each solver, on an operator of its own: the model, the image's side, the operator, m, and the least PSNR.
JOBS: dict[str, tuple[str, int, dict[str, Any], int, float]] = {
    "latent sampling": ("mnist-vae", 28, {"kind": "gaussian", "seed": 7}, 196, 25),
    "plug-and-play": ("natural", 128, {"kind": "hadamard"}, 4096, 25),
}


def doctor(device: Device = "auto") -> None:
    """Check that this machine's device gives right results, and time it. Exits 1 if a check fails."""
    import platform
    from functools import partial
    from importlib.metadata import version

    import torch

    from genrecon.engine import Engine
    from genrecon.engine.device import check_kernels, choose_device

    def show(what: str, found: str) -> None:
        typer.echo(f"{what:18}{found}")

    def check(what: str, run: Callable[[], str | None]) -> bool:
        try:
            show(what, f"ok {run() or ''}".strip())
        except Exception as error:  # Whatever it is, it is the finding.
            show(what, f"FAILED: {error}")
            return False
        return True

    show("genrecon", f"{version('genrecon')}, Python {platform.python_version()}, {platform.platform()}")
    show("torch", f"{torch.__version__}, CUDA {torch.version.cuda or 'none'}")
    show("processor", f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads")
    show("driver and cards", _cards())
    # A card that is there but unusable is a failure here, where `auto` would pass it over.
    name = ("cuda" if torch.cuda.device_count() else "cpu") if device == "auto" else device
    show("device", name)
    if not check("kernels", lambda: check_kernels(choose_device(name))):
        raise typer.Exit(1)
    engine = Engine(device=name)
    passed = [check(what, partial(_recover, engine, *job)) for what, job in JOBS.items()]
    if engine.graphs is not None:
        passed.append(check("CUDA graphs", partial(_graphs, engine)))
    engine.close()
    raise typer.Exit(0 if all(passed) else 1)


def _cards() -> str:
    import subprocess

    query = "--query-gpu=driver_version,name,compute_cap,memory.total"
    try:
        done = subprocess.run(
            ["nvidia-smi", query, "--format=csv,noheader"], capture_output=True, text=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return "none: nvidia-smi does not run"
    return "; ".join((done.stdout or done.stderr).strip().splitlines())


def _recover(engine: "Engine", model: str, side: int, sensing: dict[str, Any], m: int, least: float) -> str:
    """Recovers a ring three times. The first run also compiles, and the second captures graphs."""
    import time

    import numpy as np

    from genrecon.client import Sensor
    from genrecon.schema.request import Request

    rows, columns = (np.mgrid[:side, :side] - (side - 1) / 2) * 28 / side
    ring = np.clip(2 - 8 * np.abs(np.hypot(rows / 8.5, columns / 6) - 1), 0, 1)
    sensor = Sensor(sensing, (1, side, side), m)
    y, seconds = sensor.measure(ring), []
    request = Request(model=model, shape=sensor.shape, sensing=sensor.spec, measurements=y, seed=0)
    for _ in range(3):
        start = time.perf_counter()
        image = engine.reconstruct(request).images[0, 0]
        seconds.append(time.perf_counter() - start)
    psnr = -10 * np.log10(np.mean((image - ring) ** 2))
    if not psnr >= least:
        raise RuntimeError(f"{model} recovered a test image at {psnr:.1f} dB, below {least} dB")
    return f"{model}, {side} × {side}: {psnr:.1f} dB in {seconds[2]:.2f} s (the first run {seconds[0]:.2f} s)"


def _graphs(engine: "Engine") -> str:
    assert engine.graphs is not None
    if engine.graphs.failed:
        causes = "; ".join(set(engine.graphs.failed.values()))
        raise RuntimeError(f"{causes} (jobs still run, step by step and more slowly)")
    kernels = "fused" if getattr(engine.warm("natural").corrector, "fused", None) else "the library's"
    return f"{engine.graphs.captures} captured, each equal to plain launches; {kernels} convolutions"
