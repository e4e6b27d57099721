"""What the supervisor does about damaged data and a stopped part."""

import shlex
import signal
import subprocess
import sys

import pytest

from genrecon.jobs.embedded import why_it_stopped
from genrecon.jobs.leases import connect
from genrecon.schema.base import InputError
from genrecon.supervisor.processes import Child
from genrecon.supervisor.stack import Stack
from tests.service_parts import until


def keys_in(folder, add=0):
    with Stack() as stack:
        stack.add_redis(folder)
        with connect(stack.redis_url) as redis:
            until(lambda: not redis.info("persistence")["loading"])
            for number in range(add):
                redis.set(number, "x" * 100)
            return redis.dbsize()


@pytest.fixture
def aof(tmp_path):
    keys_in(tmp_path, add=20)
    [path] = tmp_path.glob("appendonlydir/*.incr.aof")
    return path


@pytest.mark.parametrize("tail", [b"*3\r\n$3\r\nSE", bytes(3000), b"*3\r\n$3\r\nSE" + bytes(2**21)], ids=len)
def test_a_torn_last_write_is_mended(aof, tmp_path, tail):
    aof.write_bytes(aof.read_bytes() + tail)
    assert keys_in(tmp_path) == keys_in(tmp_path) == 20


@pytest.mark.parametrize("zeros", [False, True])
def test_a_greater_loss_stops_the_start_until_it_is_accepted(aof, tmp_path, zeros):
    half = aof.stat().st_size // 2
    aof.write_bytes(aof.read_bytes()[:half] + bytes(half * zeros))
    with pytest.raises(InputError, match=r"has lost data.*delete \S+written.json"):
        keys_in(tmp_path)
    aof.with_name("written.json").unlink()
    assert 5 < keys_in(tmp_path) < 15


def test_the_remedy_for_other_damage_runs(aof, tmp_path):
    aof.write_bytes(aof.read_bytes() + b"not a command\r\n")
    with Stack() as stack:
        assert stack.add_redis(tmp_path).process.wait(30) == 1
    command = shlex.split(why_it_stopped(tmp_path).rpartition("with: ")[2])
    subprocess.run(command, input=b"y\n", capture_output=True, check=True)
    assert keys_in(tmp_path) == 20


@pytest.mark.skipif(sys.platform != "linux", reason="needs waitid")
def test_a_part_that_stays_stopped_is_replaced():
    with Stack() as stack:
        child = stack.add(Child("worker", ["sleep", "600"], longest_stop=0.2))
        first = child.process
        first.send_signal(signal.SIGSTOP)
        until(lambda: stack.tend() or child.process is not first)
        assert first.returncode == -signal.SIGKILL and child.process.poll() is None
