"""`measure`, `reconstruct` and `jobs`, as a user chains them."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from PIL import Image
from typer.testing import CliRunner

from genrecon.cli.demo_pictures import draw_digits
from genrecon.cli.main import app
from genrecon.client import Result
from genrecon.files.measurements import read_measurements
from genrecon.files.source import Source

LEVELS = np.rint(255 * draw_digits()[7, 0]).astype(np.uint8)
X = LEVELS / 255
A = np.random.RandomState(7).standard_normal((98, 784)) / np.sqrt(98)
GAUSSIAN = "--model mnist-vae --matrix-seed 7"
QUICK = "--steps 10 --chains 1 --refine none --seed 0"
ENOUGH = "--steps 150 --chains 2 --refine none --seed 1"


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(LEVELS).save("x.png")
    np.save("y.npy", A @ X.ravel())

    def run(line, status=0, url=server.url):
        env = {"GENRECON_URL": url, "GENRECON_MODELS_DIR": str(tmp_path), "GENRECON_DEVICE": "cpu"}
        ran = CliRunner().invoke(app, shlex.split(line), env=env, catch_exceptions=False)
        assert ran.exit_code == status, ran.output
        return ran

    return run


def saved(name):
    return Result.from_npz(Path(name).read_bytes())


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".json", ".csv", ".txt"])
def test_measure_gives_a_x(run, suffix):
    run(f"measure x.png x.png {GAUSSIAN} -m 98 --pixel-range -1 1 --out two{suffix}")
    y = read_measurements(Source(Path(f"two{suffix}"))).array
    np.testing.assert_allclose(y, [A @ (2 * X.ravel() - 1)] * 2, atol=1e-5)


def test_measure_without_a_server_exports_patterns_and_truth(run):
    np.save("levels.npy", LEVELS)
    run(f"measure levels.npy {GAUSSIAN} -m 98 --out y.txt --patterns A.npy --truth x.npy", url=None)
    np.testing.assert_array_equal(np.load("A.npy").reshape(98, 784), A)
    np.testing.assert_array_equal(np.load("x.npy"), X[None, None])
    np.testing.assert_allclose(np.loadtxt("y.txt"), A @ X.ravel(), atol=1e-12)


def test_in_process_and_on_a_server_agree(run):
    outputs = " ".join(f"--out here.{suffix}" for suffix in ("npy", "png", "npz", "tif", "mat"))
    run(f"reconstruct y.npy {GAUSSIAN} {ENOUGH} {outputs}", url=None)
    images = np.load("here.npy")
    assert ((images - X) ** 2).mean() < 0.01
    np.testing.assert_array_equal(saved("here.npz").images, images)
    np.testing.assert_array_equal(Image.open("here.tif"), images[0, 0])
    matlab = scipy.io.loadmat("here.mat")
    np.testing.assert_array_equal([matlab["images"], matlab["std"]], [images, saved("here.npz").std])
    assert json.loads(matlab["summary"].item())["resolved"]["request"]["seed"] == 1
    np.testing.assert_allclose(np.asarray(Image.open("here.png")) / 255, images[0, 0], atol=0.002)
    run("reconstruct y.npy --like here.npz --steps 10 --out here.npy", url=None)
    run("reconstruct y.npy --like here.npz --steps 10 --out there.npy")
    np.testing.assert_allclose(np.load("there.npy"), np.load("here.npy"), atol=0.01)
    run("reconstruct y.npy --like here.npz --sampler adam --steps 5 --sensing mask --matrix-seed 1 -o x.npz")
    assert saved("x.npz").summary.resolved.request.seed == 1


def test_a_matlab_camera(run):
    scipy.io.savemat("camera.mat", {"Phi": A, "y": (A @ X.ravel("F"))[:, None]})
    camera = "camera.mat --matrix camera.mat --layout column-major"
    run(f"reconstruct {camera} --model mnist-vae {ENOUGH} --out x.npy")
    assert ((np.load("x.npy") - X) ** 2).mean() < 0.01


def test_a_request_file_carries_its_operator(run, http):
    Path("seen.txt").write_text("3\n400\n401\n")
    run("measure x.png --model mnist-vae --sensing mask --indices seen.txt --out request.json")
    run(f"reconstruct request.json {QUICK} --set sampler.beta=2 --out x.npz")
    request = saved("x.npz").summary.resolved.request
    assert (request.sensing.indices, request.noise_std, request.sampler.beta) == ((3, 400, 401), 0, 2)
    body = json.loads(Path("request.json").read_text()) | {"sampler": {"steps": 10}, "seed": 0}
    assert http.post("/reconstruct", json=body, headers={"Prefer": "wait=60"}).json()["status"] == "succeeded"


def test_warnings_are_printed(run):
    ran = run(f"reconstruct y.npy --model mnist-vae --matrix-seed 8 --noise-std 0 {ENOUGH} --out wrong.npz")
    warnings = saved("wrong.npz").summary.warnings
    assert warnings and all(notice.message in ran.stderr for notice in warnings)


@pytest.mark.parametrize("where", [{}, {"url": None}], ids=["server", "in-process"])
def test_a_failed_job_leaves_the_earlier_file(run, where):
    before = Path("x.png").read_bytes()
    wild = "--set sampler.step_size=1e15 --set sampler.beta=1"
    assert "step_size" in run(f"reconstruct y.npy {GAUSSIAN} {QUICK} {wild} --out x.png", 1, **where).stderr
    assert Path("x.png").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["x.png", "y.npy"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"reconstruct y.npy {GAUSSIAN} --out absent/x.png", "no folder absent"),
        (f"reconstruct y.npy {GAUSSIAN} --out x.jpg", "must end in"),
        (f"reconstruct y.npy {GAUSSIAN} --out ./y.npy", "also uses"),
        (f"reconstruct absent.csv {GAUSSIAN} --out x.png", "absent.csv"),
        (f"reconstruct y.npy {GAUSSIAN} --out x.png --steps 0", "steps"),
        (f"reconstruct y.npy {GAUSSIAN} --out x.png --set beta", "FIELD=VALUE"),
        (f"reconstruct y.npy {GAUSSIAN} --out x.png --matrix y.npy", "whole operator"),
        (f"reconstruct y.npy {GAUSSIAN} --out x.png --like y.npy", "not a request"),
        ("reconstruct y.npy --model mnist-vae --out x.png", "--matrix-seed"),
        ("reconstruct y.npy --model mnist --matrix-seed 7 --out x.png", "mnist-vae"),
        ("reconstruct y.npy --model mnist-vae --factor 2 --out x.png", "takes 196"),
        ("reconstruct y.npy --matrix-seed 7 --out x.png", "--model"),
        (f"measure x.png {GAUSSIAN} --out y.npy", "how many"),
        (f"measure x.png {GAUSSIAN} -m 9 --out y.npy --truth x.png", "also uses"),
        (f"measure x.png {GAUSSIAN} -m 999999999 --out y.npy", "fewer"),
        ("jobs show ..", "not a job's id"),
        ("jobs --limit 3 list", "after"),
    ],
)
def test_bad_input_is_named_before_any_work(run, http, line, cause):
    newest = [job["id"] for job in http.get("/jobs?limit=1").json()]
    assert cause in run(line, 2).stderr
    assert [job["id"] for job in http.get("/jobs?limit=1").json()] == newest


def test_jobs(run):
    job = run(f"reconstruct y.npy {GAUSSIAN} {QUICK} --out first.npy").stderr.split()[1]
    assert run("jobs").stdout.split()[:2] == [job, "succeeded"]
    assert json.loads(run(f"jobs show {job}").stdout)["model"] == "mnist-vae"
    assert "succeeded" in run(f"jobs cancel {job}").stdout
    run(f"jobs result {job} --out again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), np.load("first.npy"))
    run(f"jobs delete {job}")
    assert "no such job" in run(f"jobs show {job}", 1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("where", [{}, {"url": None}], ids=["server", "in-process"])
@pytest.mark.parametrize("operator", ["--matrix A.npz", "--sensing fourier --mask seen.png"])
def test_a_model_with_no_size_takes_the_operators_files(run, where, operator):
    rng = np.random.RandomState(0)
    scipy.sparse.save_npz("A.npz", scipy.sparse.csc_array(rng.randn(400, 784) * (rng.rand(400, 784) < 0.1)))
    Image.fromarray((rng.rand(28, 28) < 0.5) | (abs(np.fft.fft2(X)) > 10)).save("seen.png")
    run(f"measure x.png --model natural {operator} --out y.mat", **where)
    run(
        f"reconstruct y.mat --model natural --shape 28 28 {operator} --effort fast -o x.tif -o x.mat", **where
    )
    assert ((np.asarray(Image.open("x.tif")) - X) ** 2).mean() < 0.003
    assert ("phase" in scipy.io.loadmat("x.mat")) == ("fourier" in operator)
