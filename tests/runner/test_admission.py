import random
from types import SimpleNamespace

import pytest

from genrecon.runner.admission import SMALL, Admission
from genrecon.runner.state import Order


def offer(admission, key, nbytes, owner="me", queue="long"):
    admission.add(Order(SimpleNamespace(key=key, owner=owner, queue=queue)), nbytes)
    return admitted(admission)


def admitted(admission):
    return [order.claim.key for order in admission.admit()]


def test_a_small_job_passes_a_full_memory_and_a_large_one_is_not_overtaken():
    admission = Admission(1000)
    assert offer(admission, "first", 600) == ["first"]
    assert offer(admission, "large", 900, "you") == []
    assert offer(admission, "middling", 100, queue="medium") == []
    assert offer(admission, "small", 30, "third") == ["small"]
    admission.remove("first")
    assert admitted(admission) == ["large"]
    admission.remove("large")
    assert admitted(admission) == ["middling"] and not admission.waiting


def test_one_owners_many_jobs_leave_half_for_others():
    admission = Admission(1000)
    assert sum(len(offer(admission, number, 100)) for number in range(20)) == 4
    assert offer(admission, "yours", 500, "you") == ["yours"]


@pytest.mark.parametrize("seed", range(5))
def test_any_jobs_stay_within_the_memory_and_all_enter(seed):
    rng, admission, running, entered = random.Random(seed), Admission(1000), [], 0
    sizes = [int(admission.capacity * rng.random() ** 4) for _ in range(200)]
    for key in range(1000):
        new = offer(admission, key, sizes[key], rng.choice("ab")) if key < 200 else admitted(admission)
        running, entered = running + new, entered + len(new)
        assert sum(sizes[each] for each in running) <= admission.capacity + 2 * SMALL * 1000
        if running and rng.random() < 0.7:
            admission.remove(running.pop(rng.randrange(len(running))))
    assert entered == 200
