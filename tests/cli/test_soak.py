import shutil
import subprocess

import pytest

from genrecon.supervisor.processes import GENRECON
from genrecon.supervisor.soak import FAULTS, Tally


@pytest.mark.slow
@pytest.mark.parametrize("server", [None, "redis-server"], ids=["valkey", "redis"])
def test_a_short_soak_loses_and_repeats_nothing(server):
    if server and not shutil.which(server):
        pytest.skip("redis-server is not installed")
    arguments = [
        "--jobs=80",
        "--kills=3",
        "--side=160",
        "--lease=2",
        *([f"--redis-server={server}", "--seed=1"] if server else []),
    ]
    done = subprocess.run([*GENRECON, "soak", *arguments], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    for row in ("succeeded | 80", "kills of worker | 1", "kills of redis | 1", "kills of api | 1"):
        assert row in done.stdout


@pytest.mark.parametrize("fault", FAULTS)
def test_any_fault_fails_the_soak(fault):
    tally = Tally(2)
    tally.counts["succeeded"] = 2
    assert tally.sound
    tally.counts[fault] = 1
    assert not tally.sound
