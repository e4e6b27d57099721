"""A `genrecon serve` of one's own for the length of a `with` block: for demos, benchmarks and tests."""

import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from genrecon.supervisor.processes import GENRECON, Child, environment


@dataclass(frozen=True)
class LocalServer:
    url: str
    data_dir: Path
    log: Path
    child: Child


def is_ready(url: str) -> bool:
    # http.client starts at once, and knows nothing of proxies.
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=1)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False


@contextmanager
def local_server(
    data_dir: Path | None = None, *arguments: str, env: Mapping[str, str] | None = None, timeout: float = 180
) -> Iterator[LocalServer]:
    """Start on a free loopback port, and wait until a job could run.

    `arguments` and `env` go to `genrecon serve`; the caller's own GENRECON_* variables do not.
    Without `data_dir`, the data is thrown away afterwards.
    """
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="genrecon-")))
        data_dir, log = data_dir or scratch / "data", scratch / "serve.log"
        command = [*GENRECON, "serve", "--port=0", f"--data-dir={data_dir}", *arguments]
        output = stack.enter_context(log.open("ab"))
        child = Child("serve", command, environment() | dict(env or {}), output=output, patience=60).start()
        stack.callback(child.stop)
        end = time.monotonic() + timeout
        while not (ready := re.search(rb"genrecon is ready at (\S+) ", log.read_bytes())):
            if child.process.poll() is not None or time.monotonic() > end:
                raise RuntimeError(f"genrecon serve did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.05)
        yield LocalServer(ready[1].decode(), data_dir, log, child)
