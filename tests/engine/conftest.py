import pytest

from genrecon.engine import Engine
from tests.parts import Linear, Models, random_dcgan


@pytest.fixture(scope="session")
def models():
    return Models(linear=Linear(), tiny=random_dcgan(6, 4, (1, 8, 8)))


@pytest.fixture(scope="session")
def engine(models):
    engine = Engine(models, "cpu")
    yield engine
    assert not engine.busy
    engine.close()
