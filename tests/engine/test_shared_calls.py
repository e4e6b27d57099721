"""The solver's calls, run for several jobs at once or replayed, give what each job gets alone."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from genrecon.engine import Engine, image_lanes
from genrecon.engine.calls import Team
from genrecon.engine.graphs import Graphs
from genrecon.operators import build
from genrecon.schema.effort import EFFORTS
from genrecon.schema.request import Request
from tests.engine.test_adaptation import SHORT_BEST
from tests.engine.test_any_size import CASES, GREY, solved
from tests.parts import psnr, run_all, spec_of

aten = torch.ops.aten


class NoHost(TorchDispatchMode):
    """Refuses what a CUDA graph cannot hold."""

    REFUSED = (aten._local_scalar_dense, aten.lift_fresh, aten.nonzero, aten.randn, aten.is_nonzero)

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket not in self.REFUSED, func
        return func(*args, **(kwargs or {}))


def rerun(function):
    """A replay here reruns the first call's closure on the static tensors, so anything baked in shows."""
    with NoHost():
        function()
    return function


def requests(name, count, **fields):
    truth, sensing, m, *arrays = CASES[name]
    operator = build(spec_of(sensing), truth.shape[1:], m, *arrays)
    fields = {"model": "natural", "shape": truth.shape[1:], "effort": "fast", "sensing": sensing, **fields}
    scenes = (np.roll(truth, 9 * index, 3).repeat(1 + index % 2, 0) / (1 + index) for index in range(count))
    return [
        (Request(measurements=operator.measure(scene), seed=seed, **fields), *arrays)
        for seed, scene in enumerate(scenes)
    ]


@pytest.fixture
def exact(models):
    return Engine(models, "cpu", dtype=torch.float32)


@pytest.fixture
def teams(monkeypatch):
    """The keys of the jobs in each team that forms."""
    formed = []

    class Noted(Team):
        def __init__(self, offers):
            formed.append({job.key for job in offers})
            super().__init__(offers)

    monkeypatch.setattr(image_lanes, "Team", Noted)
    return formed


def assert_as_alone(engine, jobs, outcomes, atol=2e-3):
    for key, outcome in outcomes.items():
        alone = engine.reconstruct(*jobs[int(key)])
        np.testing.assert_allclose(outcome.result.images, alone.images, atol=atol)
        np.testing.assert_allclose(outcome.result.std, alone.std, atol=atol)


def submit(engine, jobs):
    for key, job in enumerate(jobs):
        engine.submit(str(key), *job)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_jobs_with_one_operator_share_calls_and_keep_their_results(exact, teams, name):
    jobs = requests(name, 3)
    exact.reconstruct(*jobs[0])
    submit(exact, jobs)
    assert_as_alone(exact, jobs, run_all(exact))
    assert {"0", "1", "2"} in teams


@pytest.mark.slow
def test_a_job_waits_for_one_that_is_just_behind(exact, teams, monkeypatch):
    monkeypatch.setattr(image_lanes, "TURN", 1e-4)
    first, second = requests("blocks", 2, effort="normal", noise_std=0, sampler={"steps": 2})
    exact.submit("0", *first)
    while exact.progress()["0"].fraction < 0.2:
        exact.advance()
    exact.submit("1", *second)
    assert_as_alone(exact, [first, second], run_all(exact))
    assert len(teams) > 4


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["cancel", "crash"])
def test_a_team_outlives_a_cancelled_job_or_a_failed_pass(exact, teams, monkeypatch, mishap):
    monkeypatch.setattr(image_lanes, "TURN", 1e-4)
    jobs, network = requests("blocks", 3), exact.warm("natural").denoiser.network
    submit(exact, jobs)
    while not exact.progress()["0"].fraction:
        exact.advance()
    assert teams[-1] == {"0", "1", "2"}

    def fragile(module, given):
        hook.remove()
        raise torch.OutOfMemoryError("no room")

    if mishap == "cancel":
        exact.cancel("0")
    else:
        hook = network.register_forward_pre_hook(fragile)
    outcomes = run_all(exact)
    assert len(outcomes) == (2 if mishap == "cancel" else 3)
    assert_as_alone(exact, jobs, outcomes)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_replayed_calls_need_nothing_from_the_host_and_give_the_plain_result(models, exact, name):
    replaying = Engine(models, "cpu", dtype=torch.float32)
    replaying.graphs, jobs = Graphs(rerun), requests(name, 5, noise_std=0.01, sampler={"steps": 2})[::2]
    for job in jobs:
        captures, found = replaying.graphs.captures, replaying.reconstruct(*job)
    np.testing.assert_allclose(found.images, exact.reconstruct(*jobs[-1]).images, atol=1e-4)
    assert replaying.graphs.captures == captures > 5 and not replaying.graphs.failed


@pytest.mark.slow
@pytest.mark.parametrize("capture", [lambda function: function, lambda function: 1 / 0])
def test_adaptation_learns_the_same_if_it_is_replayed_or_cannot_be(models, exact, monkeypatch, capture):
    monkeypatch.setitem(EFFORTS, "best", SHORT_BEST._replace(runs=1))
    replaying, (job,) = (
        Engine(models, "cpu", dtype=torch.float32),
        requests("colour", 1, effort="best", sampler={"steps": 1}),
    )
    replaying.graphs = Graphs(capture)
    np.testing.assert_allclose(replaying.reconstruct(*job).images, exact.reconstruct(*job).images, atol=1e-3)


def test_work_that_was_seen_once_keeps_no_operator_alive(exact):
    exact.graphs = Graphs(lambda function: lambda result=function(): result)  # noqa: B008
    exact.reconstruct(*requests("blocks", 1)[0])
    held = [weakref.ref(entry.operator) for entry, _ in exact._operators._cache._entries.values()]
    exact._operators.clear()
    gc.collect()
    assert held and not any(each() for each in held)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_on_cuda_graphs_and_teams_agree_with_plain_launches_and_repeat(models, exact, name, caplog):
    engine, jobs = Engine(models, "cuda"), requests(name, 3, effort="normal")
    plain, _, replayed = (engine.reconstruct(*jobs[0]) for _ in range(3))
    np.testing.assert_array_equal(replayed.images, plain.images)
    assert (
        abs(psnr(plain.images, CASES[name][0]) - psnr(exact.reconstruct(*jobs[0]).images, CASES[name][0]))
        < 0.6
    )
    for _ in range(2):
        submit(engine, jobs)
        outcomes = run_all(engine)
    assert_as_alone(engine, jobs, outcomes, atol=0.02)
    assert engine.graphs.captures > 20 and not caplog.records


@pytest.mark.gpu
def test_on_cuda_a_replayed_adaptation_learns_as_a_plain_one(models, monkeypatch, caplog):
    monkeypatch.setitem(EFFORTS, "best", SHORT_BEST._replace(adapting=30))
    replaying, plain = Engine(models, "cuda"), Engine(models, "cuda")
    plain.graphs = None
    first, second = (solved(each, *CASES["blocks"], effort="best").images for each in (replaying, plain))
    assert psnr(first, second) > psnr(second, GREY) + 12 and not caplog.records
