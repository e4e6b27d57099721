import httpx
import pytest

from genrecon.cli.local import local_server


def pytest_collection_modifyitems(items):
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked:
        import torch

        for item in marked:
            item.add_marker(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real, keyless `genrecon serve` with the bundled models alone: `.url`, `.data_dir`, `.log`."""
    models = tmp_path_factory.mktemp("no-models")
    with local_server(None, "--threads=1", f"--models-dir={models}") as running:
        yield running


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=90, trust_env=False) as client:
        yield client
