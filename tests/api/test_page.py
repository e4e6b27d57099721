"""The page in headless Chromium, and the two routes behind it."""

import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from genrecon.cli.demo_pictures import draw_digits
from genrecon.cli.local import local_server
from genrecon.client import Client, Sensor, Unauthorized
from genrecon.files.pictures import write_png
from genrecon.schema.arrays import write_npy

X = draw_digits()[4]
PNG = write_png(X[None])
A = np.random.RandomState(7).standard_normal((98, 784)) / np.sqrt(98)
SIMULATION = {
    "model": "mnist-vae",
    "picture": base64.b64encode(PNG).decode(),
    "sensing": {"kind": "gaussian", "seed": 7},
    "m": 98,
}
QUIET = ["background-networking", "component-update", "sync", "quic"]
PATIENCE = 90_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        flags = [*(f"--disable-{name}" for name in QUIET), "--no-first-run"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def tab(browser):
    """A tab that must end with no script error, no breach of its policy and one host asked."""
    faults, hosts = [], set()
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))
        tab.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        yield tab
    assert not faults and len(hosts) == 1


@pytest.fixture
def page(tab, server):
    tab.goto(server.url)
    expect(tab.locator("#status")).to_have_text("Ready")
    return tab


def finish(page):
    expect(page.locator("#status")).to_have_text(re.compile("Done|Failed"))
    assert page.inner_text("#error") == ""
    return json.loads(page.text_content("#request").splitlines()[-2])


def reconstruct(page, steps=10):
    page.fill("#steps", str(steps))
    page.click("#run")
    return finish(page)


def pixels(page, canvas):
    read = "c => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, data = page.eval_on_selector(canvas, read)
    return np.reshape(data, (height, -1, 4))[..., 0] / 255


def upload(page, field, name, content):
    page.set_input_files(field, {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def test_a_dropped_picture_is_recovered_and_its_request_runs(page):
    files = page.evaluate_handle(
        """bytes => { const files = new DataTransfer();
        files.items.add(new File([new Uint8Array(bytes)], "4.png", {type: "image/png"})); return files }""",
        list(PNG),
    )
    page.dispatch_event("body", "drop", {"dataTransfer": files})
    page.uncheck("#refine")
    request = reconstruct(page, 150)
    np.testing.assert_allclose(request["measurements"], A @ X.ravel(), atol=1e-5)
    np.testing.assert_allclose(pixels(page, "#truth"), X[0], atol=0.003)
    psnr = -10 * np.log10(((pixels(page, "#estimate") - X[0]) ** 2).mean())
    assert psnr > 20 and float(page.inner_text("#psnr").split()[1]) == pytest.approx(psnr, abs=0.2)
    assert pixels(page, "#std").max() == 1
    assert ((pixels(page, "#draws")[-28:, -28:] - X[0]) ** 2).mean() < 0.05
    assert page.get_attribute("#curve", "points")

    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    command = page.evaluate("navigator.clipboard.readText()").replace('"steps":150', '"steps":5')
    answer = subprocess.run(["sh", "-c", f"no_proxy='*' {command}"], capture_output=True, check=True)
    assert json.loads(answer.stdout)["status"] == "succeeded"


def test_drawing_on_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    box = page.locator("#pad").bounding_box()
    middle = box["x"] + box["width"] / 2
    page.mouse.move(middle, box["y"] + 0.2 * box["height"])
    page.mouse.down()
    page.mouse.move(middle, box["y"] + 0.8 * box["height"])
    page.mouse.up()
    page.select_option("#kind", "downsample")
    assert len(reconstruct(page)["measurements"]) == 196
    truth = pixels(page, "#truth")
    assert truth[7:21, 13:15].min() > 0.8 and truth[:, :11].max() == truth[:, 17:].max() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    expect(page.locator("#estimate")).to_be_in_viewport()


def test_measurements_are_uploaded_and_faults_stay_text(page):
    page.get_by_label("Measurements", exact=True).check()
    upload(page, "#file", "y.csv", b"1.5\n<b>x</b>\n2.5\n")
    page.click("#run")
    expect(page.locator("#error")).to_contain_text("line 2: '<b>x</b>'")

    y = np.stack([A @ X.ravel(), 30 * A @ X.ravel()])
    text = "\n".join(";".join(str(value).replace(".", ",") for value in row) for row in y)
    upload(page, "#file", "y.csv", text.encode("utf-8-sig"))
    page.select_option("#kind", "matrix")
    upload(page, "#matrix", "A.npy", write_npy(A))
    page.fill("#declared", "0")
    assert reconstruct(page, 30)["measurements"] == y.tolist()
    expect(page.locator("#warnings")).to_contain_text("does not explain")
    first = pixels(page, "#estimate")
    page.select_option("#image", "1")
    assert (pixels(page, "#estimate") != first).any()


def test_a_running_job_shows_its_loss_and_can_be_canceled(page, http):
    page.fill("#steps", "500000")
    page.click("#run")
    expect(page.locator("#curve")).to_have_attribute("points", re.compile(r"\S+ \S+"))
    page.click("#cancel")
    expect(page.locator("#status")).to_have_text("Canceled")
    assert http.get("/jobs?limit=1").json()[0]["status"] == "canceled"


def test_with_a_key_and_the_keyboard_alone(tab, tmp_path):
    key = "a-key-for-this-test"

    def tab_to(name):
        for _ in range(20):
            tab.keyboard.press("Tab")
            if tab.evaluate("document.activeElement.id") == name:
                return
        pytest.fail(f"Tab does not reach {name}")

    with local_server(None, "--api-key", key, "--threads=1", f"--models-dir={tmp_path}") as keyed:
        tab.goto(keyed.url)
        expect(tab.locator("#key")).to_be_focused()
        tab.keyboard.type("wrong\n")
        expect(tab.locator("#error")).to_contain_text("does not accept")
        tab.keyboard.press("ControlOrMeta+a")
        tab.keyboard.type(f"{key}\n")
        expect(tab.locator("#model")).to_be_focused()
        tab_to("pad")
        tab.keyboard.type("4")
        tab_to("steps")
        tab.keyboard.type("10\n")
        finish(tab)
        assert ((pixels(tab, "#truth") - X[0]) ** 2).mean() < 0.002
        assert pixels(tab, "#draws").shape == (58, 58)
        assert key not in tab.content() and "$GENRECON_API_KEY" in tab.text_content("#request")

        for route in ("simulate", "measurements"):
            assert tab.request.post(f"{keyed.url}/{route}", data=SIMULATION).status == 401
        with Client(keyed.url, key) as client:
            assert len(client.jobs()) == 1
        with Client(keyed.url, "wrong") as client, pytest.raises(Unauthorized):
            client.jobs()


def test_simulation_is_the_clients_operator(http):
    sensing = {"kind": "hadamard", "split": True}
    body = SIMULATION | {"sensing": sensing, "noise_std": 0.1, "noise_seed": 5}
    answer, sensor = http.post("/simulate", json=body).json(), Sensor(sensing, X.shape, 98)
    np.testing.assert_allclose(answer["measurements"], sensor.measure(X, 0.1, 5), atol=1e-4)
    assert answer["operator_fingerprint"] == sensor.fingerprint()


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("/simulate", SIMULATION | {"picture": "aGVsbG8="}, "known format"),
        ("/simulate", SIMULATION | {"picture": "*"}, "picture"),
        ("/simulate", SIMULATION | {"m": None}, "how many"),
        ("/simulate", SIMULATION | {"m": 10**400}, "m: "),
        ("/simulate", SIMULATION | {"m": 10**6}, "max_measurements"),
        ("/simulate", SIMULATION | {"m": 30_000}, "genrecon measure"),
        (
            "/simulate",
            SIMULATION | {"sensing": {"kind": "gaussian", "seed": 1, "rng": "torch-cpu"}},
            "no torch",
        ),
        ("/simulate", SIMULATION | {"sensing": {"kind": "matrix", "id": "0" * 64}}, "sensing.id"),
        ("/measurements", {"name": "y.MAT", "content": ""}, "genrecon reconstruct"),
        ("/measurements", {"name": "y.csv", "content": "MSwy" * 2**20}, "genrecon reconstruct"),
    ],
)
def test_what_the_routes_refuse(http, route, body, cause):
    answer = http.post(route, json=body)
    assert answer.status_code == 422 and cause in answer.json()["detail"], answer.text
