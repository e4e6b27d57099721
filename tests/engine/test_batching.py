"""Jobs in company: what they share, what they must not, and how one fails alone."""

import gc
import weakref

import numpy as np
import pytest
import torch

from genrecon.engine import Engine
from genrecon.engine.operators import Description, Operators
from genrecon.schema.request import Request
from tests.parts import CPU, Linear, Models, generated, request_for, run_all, spec_of


def mixed_jobs(models, count):
    random, jobs = np.random.RandomState(0), {}
    for index in range(count):
        sensing = [{"kind": kind, "seed": index} for kind in ("gaussian", "mask", "bernoulli")][index % 3]
        sampler = {"steps": int(random.randint(5, 35)), "chains": int(random.randint(1, 4))}
        sampler |= [{}, {"beta": 5.0, "step_size": 0.01, "batch_size": 3}, {"radius": 3.0}, {"thin": 3}][
            index % 4
        ]
        truth = generated(models.load("linear"), int(random.randint(1, 3)), index)
        fields = {"sampler": sampler, "seed": index, "noise_std": [0.0, None][index % 2]}
        jobs[str(index)] = request_for("linear", truth, int(random.randint(4, 16)), sensing, **fields)
    return jobs


def test_a_request_repeats_exactly_from_what_it_resolved_to(engine, models):
    request = request_for(
        "mnist-vae", generated(models.load("mnist-vae"), 1), 40, seed=None, sampler={"steps": 20}
    )
    first = engine.reconstruct(request)
    echoed = first.summary.resolved.request.model_dump(mode="json")
    again = engine.reconstruct(Request(**echoed, measurements=request.measurements))
    for name in first.arrays():
        np.testing.assert_array_equal(getattr(first, name), getattr(again, name))
    assert not np.array_equal(engine.reconstruct(request).latents, first.latents)


def test_company_changes_a_job_only_by_rounding(models):
    engine, jobs, outcomes, fills = Engine(models, "cpu", rows=12), mixed_jobs(models, 12), {}, []

    def advance():
        outcomes.update({outcome.key: outcome for outcome in engine.advance()})
        fills.append(engine.fill)

    for index, (key, request) in enumerate(jobs.items()):
        engine.submit(key, request)
        if index % 3 == 2:  # so that jobs join at different steps, and some are parked
            advance()
    while engine.busy:
        advance()
    assert max(fills) > 0.5  # no job has more than half the rows
    for key, request in jobs.items():
        alone = engine.reconstruct(request)
        for name in ("latents", "images", "std"):
            np.testing.assert_allclose(getattr(outcomes[key].result, name), getattr(alone, name), atol=1e-3)


def test_a_large_job_runs_in_waves_and_keeps_its_order(models):
    truth, engine = generated(models.load("linear"), 5), Engine(models, "cpu", rows=4)
    for chains in (1, 6):
        result = engine.reconstruct(request_for("linear", truth, 16, sampler={"steps": 10, "chains": chains}))
        assert result.latents.shape == (5, chains, 4, 3)
        assert len(np.unique(result.latents[:, :, -1, 0])) == 5 * chains
        np.testing.assert_allclose(result.images, truth, atol=1e-3)


def test_short_jobs_overtake_long_ones_and_cancelling_frees_the_rows(models):
    engine = Engine(models, "cpu", rows=8)
    truth = generated(models.load("linear"), 4)
    engine.submit("long", request_for("linear", truth, 8, sampler={"steps": 10**6}))
    engine.advance()
    engine.submit("short", request_for("linear", truth[:1], 8, sampler={"steps": 30}))
    engine.submit(
        "other model", request_for("tiny", generated(models.load("tiny"), 1), 8, sampler={"steps": 30})
    )
    ended = []
    while len(ended) < 2:
        ended += engine.advance()
    assert {outcome.key for outcome in ended if outcome.result} == {"short", "other model"}
    assert 0 < engine.progress()["long"].fraction < 0.01
    engine.cancel("long")
    assert not engine.busy


def test_a_stream_of_short_jobs_does_not_starve_a_long_one(models):
    engine, truth = Engine(models, "cpu", rows=4), generated(models.load("linear"), 1)
    engine.submit("long", request_for("linear", truth, 8, sampler={"steps": 30}, refine="none"))
    ended = []
    for index in range(100):
        engine.submit(str(index), request_for("linear", truth, 8, sampler={"steps": 2}, refine="none"))
        ended += [outcome.key for outcome in engine.advance()]
    assert "long" in ended[1:]


class Fragile(Linear):
    """Crashes on a marked latent, and runs out of memory on more than `most` rows."""

    def __init__(self, most):
        super().__init__()
        self.most = most

    def forward(self, latents):
        if (latents == 7).any():
            raise ZeroDivisionError("a fault in the model")
        if len(latents) > self.most:
            raise torch.OutOfMemoryError("no room")
        return super().forward(latents)


def test_a_crash_fails_one_job_alone():
    models = Models(linear=Fragile(1000))
    engine, jobs = Engine(models, "cpu"), mixed_jobs(models, 3)
    for key, request in jobs.items():
        engine.submit(key, request)
    engine.advance()
    engine.submit(
        "bad", request_for("linear", generated(models.load("linear"), 1), 8, sampler={"init": [7.0] * 3})
    )
    outcomes = run_all(engine)
    assert (outcomes["bad"].error.code, str(outcomes["bad"].error)) == (
        "crashed",
        "ZeroDivisionError: a fault in the model",
    )
    for key, request in jobs.items():
        np.testing.assert_allclose(
            outcomes[key].result.latents, engine.reconstruct(request).latents, atol=1e-3
        )


@pytest.mark.parametrize(("most", "code"), [(12, None), (0, "out_of_memory")])
def test_out_of_memory_shrinks_the_batch(models, most, code):
    engine, truth = Engine(Models(linear=Fragile(most)), "cpu"), generated(models.load("linear"), 4)
    for key in "ab":
        engine.submit(key, request_for("linear", truth, 8, sampler={"steps": 10, "chains": 6}))
    assert [outcome.error and outcome.error.code for outcome in run_all(engine).values()] == [code, code]


def test_admission_follows_the_memory_budget_and_ended_jobs_hold_nothing(models):
    engine, truth = Engine(models, "cpu", memory=10_000), generated(models.load("linear"), 1)
    assert engine.has_memory()
    request = request_for("linear", truth, 8, sampler={"steps": 50})
    held = weakref.ref(request)
    gc.disable()
    try:
        engine.submit("job", request)
        del request
        assert not engine.has_memory()
        run_all(engine)
        assert engine.has_memory() and held() is None
    finally:
        gc.enable()


def test_the_operator_cache_shares_and_stays_within_its_bound():
    cache = Operators(CPU, 20_000)

    def get(seed):
        steps = cache.factored(Description(spec_of({"kind": "gaussian", "seed": seed}), (1, 8, 8), 20, ()))
        try:
            steps.send(next(steps).function())
        except StopIteration as end:
            return end.value

    first = get(0)
    assert get(0) is first
    for seed in range(1, 6):
        get(seed)
        assert 0 < cache.nbytes <= 20_000
    assert get(0) is not first
