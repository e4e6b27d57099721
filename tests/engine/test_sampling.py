"""The chains against known answers, through the whole engine."""

import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_lyapunov

from genrecon.engine import Engine, JobError
from genrecon.schema.base import InputError
from tests.parts import Linear, Models, generated, operator_of, request_for

SENSING = {"kind": "gaussian", "seed": 1}


@pytest.mark.parametrize(("beta", "step_size"), [(20.0, 2.0), (None, 0.02)])
def test_a_linear_generator_gives_the_discretised_chain(models, beta, step_size):
    model, chains = models.load("linear"), 1000
    sampler = {"steps": 160, "burn_in": 159, "chains": chains, "beta": beta, "step_size": step_size}
    request = request_for("linear", generated(model, 1), 8, noise=0.05, sampler=sampler, refine="none")
    engine = Engine(models, "cpu", rows=1000)
    draws = engine.reconstruct(request).latents[0, :, -1]

    matrix = operator_of(SENSING, (1, 4, 4), 8).matrix()
    jacobian, y = matrix @ model.generator.weight.numpy() / 2, request.measurements[0] - matrix.sum(1) / 2
    weight = (
        2 * beta * np.eye(8) if beta else np.linalg.inv(0.01 / 4 * matrix @ matrix.T + 0.05**2 * np.eye(8))
    )
    precision, time = jacobian.T @ weight @ jacobian + np.eye(3), step_size / (beta or 1)
    mean = np.linalg.solve(precision, jacobian.T @ weight @ y)
    covariance = solve_discrete_lyapunov(np.eye(3) - time * precision, 2 * time * np.eye(3))

    def worst(covariance):  # in standard errors
        white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
        return (
            max(np.abs(white.mean(1)).max(), np.abs(np.cov(white) - np.eye(3)).max() / 2**0.5) * chains**0.5
        )

    assert worst(covariance) < 4 < worst(np.linalg.inv(precision))


@pytest.mark.slow
@pytest.mark.parametrize("stiff", [1, 10])
def test_a_tuned_step_stays_stable_beside_a_few_stiff_directions(stiff):
    scales = torch.where(torch.arange(100) < stiff, 0.1, 0.003)
    models = Models(stiff=Linear(100, (1, 12, 12), scales))
    images = generated(models.load("stiff"), 1)
    request = request_for("stiff", images, 100, sampler={"chains": 32, "steps": 400}, refine="none")
    assert set(Engine(models, "cpu").reconstruct(request).summary.chain_status[0]) == {"ok"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_result_follows_from_its_latents(models, dtype):
    model = models.load("tiny")
    truth = 10 + 200 * generated(model, 2)
    sampler = {"steps": 47, "burn_in": 12, "thin": 4, "chains": 3}
    request = request_for("tiny", truth, 80, noise=2.0, pixel_range=(10, 210), sampler=sampler, refine="none")
    result = Engine(models, "cpu", dtype=dtype).reconstruct(request)
    assert result.latents.shape == (2, 3, 9, 6)
    decoded = 110 + 100 * model.generator(torch.tensor(result.latents).view(-1, 6)).double().numpy().reshape(
        2, 3, 9, -1
    )
    losses = (
        (request.measurements[:, None, None] - decoded @ operator_of(SENSING, (1, 8, 8), 80).matrix().T) ** 2
    ).sum(3)
    np.testing.assert_allclose(result.final_losses, losses[:, :, -1], rtol=1e-4)
    if dtype == torch.float32:
        np.testing.assert_allclose(result.losses, losses, rtol=1e-4)
        for image, status in enumerate(result.summary.chain_status):
            pooled = decoded[image, np.array(status) == "ok"].mean((0, 1))
            np.testing.assert_allclose(result.images[image].ravel(), pooled, atol=1e-3)


def test_a_step_too_long_fails_and_says_what_to_change(engine, models):
    for name, prior_weight in (("linear", 1.0), ("tiny", 1.0), ("tiny", 0.0)):
        sampler = {"steps": 60, "beta": 1.0, "step_size": 1000.0, "prior_weight": prior_weight}
        with pytest.raises(JobError, match=r"diverged; lower sampler\.step_size"):
            engine.reconstruct(request_for(name, generated(models.load(name), 1), 12, sampler=sampler))


def test_a_diverged_chain_is_named_and_left_out(engine, models):
    truth = generated(models.load("linear"), 1)
    sampler = {
        "steps": 20,
        "chains": 3,
        "beta": 100.0,
        "step_size": 0.01,
        "init": [[0.0] * 3, [1e17] * 3, [0.0] * 3],
    }
    result = engine.reconstruct(request_for("linear", truth, 12, sampler=sampler))
    assert result.summary.chain_status == [["ok", "diverged", "ok"]]
    assert np.isnan(result.final_losses).tolist() == [[False, True, False]]
    assert np.isnan(result.latents[0, 1]).all() and np.isfinite(result.images).all()
    assert (
        "chain 1 of image 0"
        in {notice.code: notice.message for notice in result.summary.warnings}["chain_diverged"]
    )


def test_a_very_short_tuned_run_does_not_diverge(engine):
    truth = np.zeros((1, 1, 28, 28))
    truth[0, 0, 14] = 1
    for seed in range(8):
        sensing, sampler = {"kind": "mask", "indices": [3, 400, 401]}, {"steps": 5, "chains": 1}
        result = engine.reconstruct(
            request_for("mnist-vae", truth, None, sensing, sampler=sampler, seed=seed, refine="none")
        )
        assert np.abs(result.latents).max() < 6


def test_the_ball_the_warm_start_and_the_step_limit(engine, models):
    truth = generated(models.load("linear"), 1)

    def run(**sampler):
        return engine.reconstruct(
            request_for("linear", truth, 12, sampler={"steps": 30, "burn_in": 0, **sampler})
        )

    inside = run(radius=0.4, steps=80, burn_in=50)
    assert np.linalg.norm(inside.latents, axis=3).max() <= 0.4
    assert 0 < inside.summary.diagnostics[0].acceptance_rate < 1
    frozen = run(init="warm", beta=1e4, step_size=0.01, max_step=1e-9, chains=32)
    assert (frozen.latents == frozen.latents[:, :, :1]).all()
    assert 0.002 < frozen.latents.std() < 0.05
    assert frozen.summary.diagnostics[0].ess is None
    assert "chains_not_moving" in [notice.code for notice in frozen.summary.warnings]


def test_a_run_cut_short_warns(engine, models):
    sampler = {"steps": 60, "burn_in": 0, "beta": 1e6, "step_size": 0.2}
    result = engine.reconstruct(
        request_for("linear", generated(models.load("linear"), 1), 12, sampler=sampler)
    )
    assert "not_converged" in [notice.code for notice in result.summary.warnings]


def test_bad_jobs_and_devices_are_refused(engine, models):
    truth = generated(models.load("linear"), 1)
    with pytest.raises(InputError, match="mnist-vae"):
        engine.reconstruct(request_for("absent", truth, 4))
    with pytest.raises(InputError, match=r"sampler\.init"):
        engine.reconstruct(request_for("linear", truth, 4, sampler={"init": [0.0]}))
    with pytest.raises(InputError, match="CUDA devices"):
        Engine(models, "cuda:99")


@pytest.mark.slow
def test_a_warm_start_is_narrow_though_the_generator_is_flat_at_its_centre(engine, models):
    sampler = {"init": "warm", "beta": 1, "step_size": 1e-9, "steps": 2, "burn_in": 1, "prior_weight": 0}
    truth = generated(models.load("mnist-vae"), 1)
    result = engine.reconstruct(request_for("mnist-dcgan", truth, 157, sampler=sampler, refine="none"))
    assert 0.01 < result.latents.std() < 0.8
