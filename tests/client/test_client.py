import socket
import subprocess
import sys

import httpx
import numpy as np
import pytest

from genrecon import client as api
from genrecon.cli.demo_pictures import draw_digits
from genrecon.client import Client, Sensor

X = draw_digits()[2:4]
A = Sensor({"kind": "gaussian", "seed": 7}, (1, 28, 28), 98)
Y = A.measure(X[0])
QUICK = {
    "model": "mnist-vae",
    "sensing": A,
    "sampler": {"steps": 10, "chains": 1},
    "refine": "none",
    "seed": 0,
}
ENDLESS = QUICK | {"sampler": {"steps": 500_000, "chains": 1}}


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


class Line(httpx.HTTPTransport):
    """The real connection, with a record of what was sent. `fault` may spoil an answer on its way back."""

    def __init__(self, fault=lambda request, response: response):
        super().__init__()
        self.sent, self.fault = [], fault

    def handle_request(self, request):
        self.sent.append(request)
        response = super().handle_request(request)
        response.read()
        return self.fault(request, response)


def test_arrays_in_and_out_with_progress(client):
    seen = []
    result = client.reconstruct(
        A.measure(X), **QUICK | {"sampler": {"steps": 200, "chains": 2}}, progress=seen.append
    )
    assert result.images.shape == result.std.shape == X.shape
    assert ((result.images - X) ** 2).mean() < 0.01
    assert (seen[-1].status, seen[-1].progress) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("sensing", "m"),
    [
        ({"kind": "bernoulli", "seed": 1, "values": "binary"}, 30),
        ({"kind": "hadamard", "split": True}, 30),
        ({"kind": "mask", "seed": 1}, 30),
        ({"kind": "downsample", "factor": 4, "layout": "column-major"}, None),
        (np.random.RandomState(0).randint(0, 2, (30, 784)).astype(bool), None),
    ],
    ids=["bernoulli", "hadamard", "mask", "downsample", "matrix"],
)
def test_every_operator_is_the_servers_own(client, sensing, m):
    sensor = client.sensor("mnist-vae", sensing, m)
    y = sensor.measure(X[0])
    np.testing.assert_allclose((sensor.patterns() * X[0]).sum((1, 2, 3)), y, atol=1e-9)
    result = client.reconstruct(y, **QUICK | {"sensing": sensor})
    assert result.summary.resolved.operator_fingerprint == sensor.fingerprint()


def test_another_operator_is_noticed_and_the_result_kept(client):
    other = Sensor({"kind": "gaussian", "seed": 8}, (1, 28, 28), 98)
    other.spec = A.spec  # As if this NumPy drew other numbers from seed 7 than the server's.
    with pytest.raises(api.OperatorMismatch) as caught:
        client.reconstruct(Y, **QUICK | {"sensing": other})
    assert caught.value.result.summary.resolved.operator_fingerprint == A.fingerprint()


def test_decoded_latents_have_the_losses_that_the_server_reported(client):
    y = A.measure(255 * X[0])
    result = client.reconstruct(y, **QUICK | {"sensing": A}, pixel_range=(0, 255))
    images = api.decode(result, result.latents[0, :, -1])
    np.testing.assert_allclose(((A.measure(images) - y) ** 2).sum(1), result.final_losses[0], rtol=1e-2)
    np.testing.assert_allclose(255 * api.decode("mnist-vae", result.latents)[0, :, -1], images, atol=1e-2)
    with pytest.raises(api.InputError, match=r"give \[..., 32\]"):
        api.decode("mnist-vae", np.zeros(31))


def test_noise_has_its_size_and_is_not_the_matrix():
    sensor = Sensor({"kind": "gaussian", "seed": 3, "rng": "numpy-pcg64"}, (1, 28, 28), 700)
    noise = sensor.measure(np.zeros((28, 28)), noise_std=0.5, seed=3)
    assert noise.std() == pytest.approx(0.5, rel=0.1)
    assert abs(np.corrcoef(noise, sensor.matrix()[0, :700])[0, 1]) < 0.15


def test_a_matrix_is_sent_once(server):
    line, matrix = Line(), np.random.RandomState(1).standard_normal((5, 784))
    with Client(server.url, transport=line) as client:
        assert client.upload(matrix) == client.upload(matrix)
    assert [request.method for request in line.sent] == ["GET", "POST", "GET"]


def test_lost_answers_make_one_job(server):
    faults = [httpx.Response(503), httpx.ReadError("cut")]

    def spoil(request, response):
        fault = faults.pop() if request.method == "POST" and faults else response
        if isinstance(fault, Exception):
            raise fault
        return fault

    with Client(server.url, transport=Line(spoil)) as client:
        before = {job.id for job in client.jobs(10)}
        job = client.submit(Y, **QUICK)
        job.result()
        assert not faults
        assert {job.id for job in client.jobs(10)} - before == {job.id}


def test_a_longer_wait_than_its_patience_is_not_cut_short(server):
    line = Line(lambda *_: httpx.Response(429, headers={"Retry-After": "3600"}))
    with Client(server.url, transport=line) as client, pytest.raises(api.Unavailable):
        client.models()
    assert len(line.sent) == 1


def test_timeout_cancel_and_delete(client):
    job = client.submit(Y, **ENDLESS)
    with pytest.raises(api.WaitTimeout):
        job.result(timeout=0.05)
    assert job.cancel().status == "canceled"
    with pytest.raises(api.JobCanceled):
        job.result()
    client.delete(job.id)
    with pytest.raises(api.NotFound):
        job.status()


def test_a_late_cancel_keeps_the_result(client):
    job = client.submit(Y, **QUICK)
    first = job.result()
    assert job.cancel().status == "succeeded"
    np.testing.assert_array_equal(job.result().images, first.images)


def test_ctrl_c_cancels(client):
    def interrupt(job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.reconstruct(Y, **ENDLESS, progress=interrupt)
    assert client.jobs(1)[0].status == "canceled"


def test_many_come_in_order_with_their_errors(client):
    requests = [QUICK | {"measurements": Y, "seed": seed} for seed in range(5)]
    requests[1]["model"] = "absent"
    requests[3]["sampler"] = {"steps": 20, "step_size": 1e15, "beta": 1}
    found = list(client.reconstruct_many(requests, in_flight=3, return_errors=True))
    assert [result.summary.resolved.request.seed for result in found[::2]] == [0, 2, 4]
    assert isinstance(found[1], api.Refused) and "mnist-vae" in str(found[1])
    assert isinstance(found[3], api.JobFailed) and found[3].job.error_code == "diverged"


def test_an_error_among_many_cancels_the_rest(client):
    requests = [{"measurements": Y, **each} for each in (QUICK, QUICK | {"seed": -1}, ENDLESS)]
    results = client.reconstruct_many(requests)
    assert next(results).images.shape == (1, 1, 28, 28)
    with pytest.raises(api.InputError, match="seed"):
        next(results)
    assert client.jobs(1)[0].status == "canceled"


@pytest.mark.parametrize(
    ("y", "change", "cause"),
    [
        (Y * np.nan, {}, "measurements.*finite"),
        ([[1.0, 2.0], [3.0]], {}, "one length"),
        (Y[:-1], {}, "sensor takes 98"),
        (Y, {"nois": 1}, "nois: unknown field"),
        (Y, {"sensing": {"kind": "wavelet"}}, "sensing.kind"),
    ],
)
def test_bad_input_is_named(client, y, change, cause):
    with pytest.raises(api.InputError, match=cause):
        client.submit(y, **QUICK | change)


def test_a_missing_server_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(api.Unavailable, match=f"http://{address}.*genrecon serve"):
            Client(f"http://me:secret@{address}", patience=0.2).models()
    with pytest.raises(api.InputError, match="whole address"):
        Client(address)


def test_the_client_and_the_commands_start_light():
    code = """
import sys
import genrecon.cli.main
assert not {"numpy", "pydantic", "httpx"} & set(sys.modules)
import genrecon.client, genrecon.files.assemble, genrecon.cli.output
assert not {"torch", "scipy", "fastapi", "h5py", "tifffile", "bs4"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
