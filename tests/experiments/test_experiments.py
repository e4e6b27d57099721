import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from genrecon.cli.main import app
from genrecon.experiments import trials
from genrecon.experiments.assumptions import step_bound, supporting_line
from genrecon.experiments.constants import constants
from genrecon.priors.folder import Model
from genrecon.priors.registry import Registry


def run(folder, *arguments):
    common = ["--model=mnist-vae", f"--out={folder}", "--device=cpu", f"--models-dir={folder / 'none'}"]
    return CliRunner().invoke(app, ["experiments", arguments[0], *common, *arguments[1:]])


def written(folder, name, result):
    assert result.exit_code == 0, result.output
    assert (folder / f"{name}.md").read_text(encoding="utf-8") in result.stdout
    with Image.open(folder / f"{name}.png") as figure:
        assert np.asarray(figure).std() > 0
    return np.load(folder / f"{name}.npz")


def plain_gd(model, trial, steps):
    m = trial.measurements.shape[1]
    matrix = torch.tensor(
        np.random.RandomState(trial.sensing.seed).standard_normal((m, 784)) / m**0.5
    ).float()
    z = torch.tensor(trial.start[None], dtype=torch.float32, requires_grad=True)
    for _ in range(steps):
        loss = (torch.tensor(trial.measurements) - model.generator(z).flatten(1) @ matrix.T).square().sum()
        z = z - 0.02 * torch.autograd.grad(loss, z)[0]
    return model.generator(z)[0].detach().numpy()


@pytest.mark.slow
def test_compare_runs_the_papers_gd_and_reports_its_error(tmp_path):
    result = run(tmp_path, "compare", "--images=1", "--steps=3")
    found = written(tmp_path, "compare-mnist-vae", result)
    model = Registry().load("mnist-vae")
    (trial,) = trials.draw_trials(model, 0.2, 1, 0)
    expected = plain_gd(model, trial, 3)
    np.testing.assert_allclose(found["GD"][0], expected, atol=2e-3)
    assert np.abs(found["SGLD"] - found["GD"]).max() > 0.1
    assert f"| GD | {np.square((expected - trial.truth) / 2).mean():.3g} | 0.0447 |" in result.stdout
    assert "m = 157" in result.stdout


def test_phase_files_each_error_under_its_ratio_and_matrix(tmp_path):
    result = run(tmp_path, "phase", "--images=1", "--matrices=2", "--steps=3", "--ratio=0.4", "--ratio=0.2")
    found = written(tmp_path, "phase-mnist-vae", result)
    model = Registry().load("mnist-vae")
    drawn = [trials.draw_trials(model, ratio, 1, seed)[0] for ratio in (0.2, 0.4) for seed in (0, 1)]
    expected = [np.square((plain_gd(model, trial, 3) - trial.truth) / 2).mean() for trial in drawn]
    np.testing.assert_allclose(found["GD"].ravel(), expected, rtol=1e-2)


def test_a_divergence_is_counted_and_left_out(tmp_path):
    result = run(
        tmp_path, "phase", "--images=1", "--matrices=1", "--steps=3", "--ratio=0.2", "--step-size=1e18"
    )
    assert np.isnan(written(tmp_path, "phase-mnist-vae", result)["SGLD"]).all()
    assert "all diverged" in result.stdout
    assert trials.summarise(np.array([1.0, np.nan, 3.0])) == "2 ± 1 (1 diverged)"


def test_constants_are_written(tmp_path):
    result = run(tmp_path, "constants", "--pairs=30", "--matrices=1", "--jacobians=1")
    found = written(tmp_path, "constants-mnist-vae", result)
    (alpha, gamma), (v, u) = found["lines"][0], found["strong smoothness, without A"]
    assert (u - alpha * v + gamma).min() == pytest.approx(0, abs=1e-5)


def test_the_constants_of_a_linear_generator_are_known():
    # G stretches every direction by 0.5, so u = v/4, and ∇F is twice that.
    linear = torch.nn.Linear(32, 784, bias=False)
    linear.weight.data = 0.5 * torch.eye(784, 32)
    model = Model(Registry().load("mnist-vae").manifest, linear)
    report = constants(
        model, torch.device("cpu"), pairs=150, matrices=1, jacobians=2, ratio=0.1, beta=2.0, seed=0
    )
    lines, (iota, kappa, _, bend, gain), bounds = (
        report.arrays[key] for key in ("lines", "estimates", "bounds")
    )
    np.testing.assert_allclose([lines[0], lines[2]], [[0.25, 0], [0.5, 0]], atol=1e-3)
    np.testing.assert_allclose([iota, kappa, bend], [0.5, 0.5, 0], atol=1e-4)
    matrix = np.random.RandomState(0).standard_normal((78, 784)) / 78**0.5
    assert gain == pytest.approx(np.linalg.norm(matrix, 2) ** 2, rel=1e-4)
    assert bounds[0][:2] == pytest.approx((gain / 4, gain / 4), rel=1e-3)
    assert bounds[1][0] == pytest.approx(np.linalg.norm(matrix[:, :32], 2) ** 2 / 2, rel=1e-3)


@pytest.mark.parametrize(
    ("u", "line"),
    [
        ([0, 1, 3, 7], (2, 3)),  # the edge of the lower hull that spans the mean of v
        ([5, 6, 7, 8], (2, 0)),  # γ may not be negative
        ([-1, -2, -3, -4], (-1, 0)),
    ],
)
def test_the_supporting_line_has_the_least_mean_gap(u, line):
    assert supporting_line(np.array([1.0, 2, 3, 4]), np.array(u, dtype=float)) == pytest.approx(line)


def test_the_step_bound_takes_the_smaller_of_its_terms():
    assert step_bound(2, 0.1, 10, 4) == pytest.approx((1 / 600, (1 / 24) ** 0.5))
    assert step_bound(2, 100, 10, 4)[0] == pytest.approx(1e-5)


@pytest.mark.parametrize("bad", ["--beta=nan", "--ratio=0", "--matrices=0", "--model=nothing"])
def test_bad_arguments_are_named(tmp_path, bad):
    result = run(tmp_path, "constants", bad)
    assert result.exit_code == 2
    assert bad[2:].split("=")[0] in result.output
