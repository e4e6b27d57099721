"""The page in headless Chromium."""

import io
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import scipy.io
import tifffile
from playwright.sync_api import expect, sync_playwright

from genrecon.cli.demo_pictures import draw_digits, photograph
from genrecon.cli.local import local_server
from genrecon.client import Client
from genrecon.files.pictures import read_picture, write_png
from genrecon.schema.arrays import as_measurements, write_npy
from genrecon.schema.result import Result

X = draw_digits()[4]
FACE = photograph()[:, 90:130, 100:156]
A = np.random.RandomState(7).standard_normal((98, 784)) / np.sqrt(98)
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
    with browser.new_context(viewport={"width": 1366, "height": 650}) as context:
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


def settle(page, **values):
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    for name, value in values.items():
        control = page.locator(f"#{name}")
        (control.select_option if control.evaluate("c => 'options' in c") else control.fill)(str(value))


def finish(page):
    expect(page.locator("#status")).to_have_text(re.compile("Done|Failed|Not started"))
    assert page.inner_text("#error") == ""


def reconstruct(page, **values):
    settle(page, **values)
    page.click("#run")
    finish(page)


def refusal(page, **values):
    settle(page, **values)
    page.click("#run")
    expect(page.locator("#error")).to_be_in_viewport(ratio=1)
    return page.inner_text("#error")


def pixels(page, canvas):
    """[3, H, W] in [0, 1]."""
    read = "c => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, data = page.eval_on_selector(canvas, read)
    return np.reshape(data, (height, -1, 4)).transpose(2, 0, 1)[:3] / 255


def psnr(found, truth):
    return -10 * np.log10(((found - truth) ** 2).mean())


def drop(page, files, on="body"):
    transfer = page.evaluate_handle(
        """files => { const transfer = new DataTransfer();
        for (const [name, bytes] of files) transfer.items.add(
            new File([new Uint8Array(bytes)], name, {type: name.endsWith("png") ? "image/png" : ""}));
        return transfer }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.dispatch_event(on, "drop", {"dataTransfer": transfer})
    expect(page.locator("footer")).to_contain_text(list(files)[-1])


def saved(page, ending):
    with page.expect_download() as download:
        page.click(f"[data-save={ending}]")
    return download.value.path().read_bytes()


def fact(page, name):
    return page.locator("#facts div", has_text=name).locator("dd")


@pytest.mark.slow
def test_a_dropped_photograph_is_recovered_compared_kept_and_saved(page, browser, tmp_path):
    expect(page.locator("#truth-note")).to_have_text("Grace Hopper.jpg, 256 × 300")
    drop(page, {"<b>face.png": write_png(FACE[None])})
    reconstruct(page, effort="fast", block=8, ratio=0.5)
    expect(page.locator("#linear-note")).to_contain_text("PSNR")
    np.testing.assert_allclose(pixels(page, "#truth"), FACE, atol=0.003)
    image = pixels(page, "#estimate")
    scores = {name: psnr(pixels(page, f"#{name}"), FACE) for name in ("linear", "estimate", "draws")}
    assert scores["estimate"] > scores["draws"] > scores["linear"] + 5
    for name in ("linear", "estimate"):
        assert float(page.inner_text(f"#{name}-note").split()[1]) == pytest.approx(scores[name], abs=0.06)
    assert pixels(page, "#std").shape == FACE.shape and page.inner_text("#draws-title") == "Posterior draw"

    result = Result.from_npz(saved(page, "npz"))
    np.testing.assert_allclose(result.images[0], image, atol=0.003)
    np.testing.assert_allclose(read_picture(saved(page, "png")), image, atol=1e-6)
    assert (tifffile.imread(io.BytesIO(saved(page, "tif"))) == result.images[0].transpose(1, 2, 0)).all()
    command = page.text_content("#curl")
    (tmp_path / re.search("@(.*)'", command)[1]).write_bytes(saved(page, "json"))
    answer = subprocess.run(["sh", "-c", f"no_proxy='*' {command}"], cwd=tmp_path, capture_output=True)
    assert json.loads(answer.stdout)["status"] == "succeeded"

    frame = page.locator("#truth").bounding_box()
    page.locator("#truth").dblclick(position={"x": 4, "y": 4})
    for name in ("truth", "estimate", "std"):
        assert page.locator(f"#{name}").bounding_box()["width"] == pytest.approx(2 * frame["width"], abs=1)
    assert page.locator("#truth").bounding_box()["x"] == pytest.approx(frame["x"] - 4, abs=2)

    first = page.url
    assert page.input_value("#caption") == "<b>face.png: gaussian 50%, natural, fast"
    page.fill("#caption", "<i>half</i>")
    page.press("#caption", "Enter")
    reconstruct(page, kind="radon", views=12)
    second = page.url
    page.get_by_role("link", name="Compare").click()
    page.reload()
    finish(page)
    assert page.inner_text("#other-note").startswith("<i>half</i>: PSNR")
    assert (pixels(page, "#other") == image).all() and (pixels(page, "#estimate") != image).any()
    np.testing.assert_allclose(pixels(page, "#truth"), FACE, atol=0.003)

    with browser.new_context() as elsewhere:
        other = elsewhere.new_page()
        other.goto(first)
        finish(other)
        assert (pixels(other, "#estimate") == image).all()
        page.on("dialog", lambda dialog: dialog.accept())
        page.locator("#runs li", has_text="half").get_by_role("button").click()
        expect(page.locator("#runs li")).to_have_count(1)
        expect(page).to_have_url(second)
        page.goto(f"{second}&with={first.partition('=')[2]}")
        expect(page.locator("#other-note")).to_contain_text("gone")
        other.reload()
        expect(other.locator("#error")).to_contain_text("no such run")


@pytest.mark.slow
def test_on_a_phone_a_running_job_survives_a_reload_and_can_be_canceled(page, http):
    page.set_viewport_size({"width": 390, "height": 720})
    page.get_by_label("Draw", exact=True).first.check()
    settle(page, steps=500_000)
    page.click("#run")
    expect(page.locator("#status")).to_have_text("Running")
    page.reload()
    expect(page.locator("#curve")).to_have_attribute("points", re.compile(r"\S+ \S+"))
    for size in ({"width": 1366, "height": 650}, {"width": 320, "height": 640}):
        page.set_viewport_size(size)
        expect(page.locator("#cancel")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.click("#cancel")
    expect(page.locator("#status")).to_have_text("Canceled")
    assert http.get(f"/jobs/{page.url.partition('=')[2]}").json()["status"] == "canceled"


@pytest.mark.slow
def test_a_drawing_that_fills_the_pad_is_framed_and_an_optimiser_claims_no_draws(page):
    settle(page, ratio=0.125, sampler="adam", steps=60)
    page.get_by_label("Draw", exact=True).first.check()
    assert [page.input_value(name) for name in ("#model", "#block", "#ratio")] == ["mnist-vae", "", "0.125"]
    page.locator("#pad").scroll_into_view_if_needed()
    box = page.locator("#pad").bounding_box()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + box["height"] - 1)
    page.mouse.up()
    reconstruct(page)
    truth = pixels(page, "#truth")[0]
    assert truth[5:23, 13:15].min() > 0.7 and truth[:3].max() == truth[:, :11].max() == 0
    assert page.inner_text("#warnings") == "" and "osterior" not in page.inner_text("#panes")


def test_a_saved_request_fills_the_form_and_each_image_has_its_own_figures(page):
    sensing = {"kind": "gaussian", "seed": 2**63 + 1, "rng": "numpy-pcg64"}
    matrix = np.random.default_rng(sensing["seed"]).standard_normal((98, 784)) / np.sqrt(98)
    y = np.stack([matrix @ X.ravel(), np.random.default_rng(0).standard_normal(98)])
    request = {"model": "mnist-vae", "sensing": sensing, "sampler": {"steps": 30, "beta": 2.5}, "gain": 1}
    drop(page, {"y.json": json.dumps(request | {"noise_std": 0, "measurements": y.tolist()}).encode()})
    assert [page.input_value(name) for name in ("#seed", "#rng")] == [str(2**63 + 1), "numpy-pcg64"]
    reconstruct(page)
    result = Result.from_npz(saved(page, "npz"))
    used = result.summary.resolved.request
    assert (used.sensing.seed, used.sampler.beta, used.sampler.steps) == (2**63 + 1, 2.5, 30)
    warning = page.inner_text("#warnings")
    assert "Image 1: " in warning and "_" not in warning
    for index in (1, 0):
        page.select_option("#image", str(index))
        expect(fact(page, "explains y")).to_have_text(("yes", "no")[index])
        assert float(fact(page, "loss").inner_text()) == pytest.approx(result.final_losses[index].min(), 0.01)
        np.testing.assert_allclose(pixels(page, "#estimate")[0], result.images[index, 0], atol=0.003)


@pytest.mark.slow
def test_a_labs_files_find_their_fields_and_refusals_use_the_pages_words(page):
    drop(page, {"y.csv": b"1.5\n<b>x</b>\n2.5\n", "notes.txt": b"1"})
    assert "Not used: notes.txt" in page.inner_text("#error")
    assert "line 2: '<b>x</b>'" in refusal(page, model="mnist-vae", steps=10)

    drop(page, {"y.csv": b"0.5,0.1\n0.7,0.2\n0.6,0.3\n"})
    messages = [refusal(page), refusal(page, seed=1), refusal(page, kind="matrix")]
    for message, label in zip(messages, ["Seed of A", "Images lie in", "Matrix"], strict=True):
        assert f"“{label}”" in message and "--" not in message
    drop(page, {"weights.npy": write_npy(A[:2])}, on="#noise")
    assert page.inner_text("#status") == "Matrix: weights.npy"

    file, y = io.BytesIO(), A @ X.ravel()
    scipy.io.savemat(file, {"rig": {"y": y, "notes": np.arange(5)}})
    settle(page, kind="radon")
    drop(page, {"A.npy": write_npy(A.astype(np.float16)), "scan.mat": file.getvalue()})
    reconstruct(page)
    assert "Read scan.mat:rig.y" in page.inner_text("#remarks")
    request = json.loads(saved(page, "json"))
    assert request["sensing"]["kind"] == "matrix" and (as_measurements(request["measurements"]) == y).all()


@pytest.mark.slow
def test_lost_requests_are_repeated_and_a_hung_one_can_be_canceled(tab, server, http):
    def lose(route):
        route.fetch()
        route.abort()

    tab.route("**/models", lambda route: route.fulfill(status=503), times=1)
    tab.goto(server.url)
    expect(tab.locator("#status")).to_have_text("Ready")
    hung = []
    tab.route("**/prepare", lambda route: hung.append(route), times=1)
    settle(tab, longest=32, effort="fast")
    with tab.expect_request("**/prepare"):
        tab.click("#run")
    tab.click("#cancel")
    expect(tab.locator("#status")).to_have_text("Canceled")

    before = {job["id"] for job in http.get("/jobs").json()}
    for path in ("reconstruct", "summary", "image.png*"):
        tab.route(f"**/{path}", lose, times=1)
    with tab.expect_request("**/jobs/*"):
        tab.click("#run")
    tab.context.set_offline(True)
    expect(tab.locator("#status")).to_contain_text("Trying again")
    tab.context.set_offline(False)
    finish(tab)
    assert len({job["id"] for job in http.get("/jobs").json()} - before) == 1
    assert pixels(tab, "#estimate").shape == (3, 32, 27)


@pytest.mark.slow
def test_the_api_docs_need_no_other_host(tab, server):
    tab.goto(f"{server.url}/docs")
    expect(tab.get_by_text("/prepare", exact=True)).to_be_visible()


@pytest.mark.slow
def test_with_a_key_and_the_keyboard_alone(tab, tmp_path):
    key, other = "a-key-for-this-test", "another-key-for-this-test"

    def tab_to(name):
        for _ in range(30):
            tab.keyboard.press("Tab")
            if tab.evaluate("document.activeElement.id") == name:
                return
        pytest.fail(f"Tab does not reach {name}")

    def give(text):
        expect(tab.locator("#key")).to_be_focused()
        tab.keyboard.press("ControlOrMeta+a")
        tab.keyboard.type(f"{text}\n")

    arguments = ("--api-key", key, "--api-key", other, "--threads=1", f"--models-dir={tmp_path}")
    with local_server(None, *arguments) as keyed:
        tab.set_viewport_size({"width": 390, "height": 720})
        tab.goto(keyed.url)
        give("wrong")
        expect(tab.locator("#error")).to_contain_text("does not accept")
        expect(tab.locator("#error")).to_be_in_viewport(ratio=1)
        give(key)
        expect(tab.locator("#model")).to_be_focused()
        tab_to("longest")
        tab.keyboard.type("32\n")
        finish(tab)
        assert key not in tab.content() and "$GENRECON_API_KEY" in tab.text_content("#curl")

        tab.evaluate("sessionStorage.setItem('key', 'revoked')")
        expect(tab.locator("#longest")).to_be_focused()
        tab.keyboard.press("Enter")
        give(other)
        expect(tab.locator("#status")).to_have_text("Ready")
        assert tab.input_value("#longest") == "32" and tab.locator("#runs li").count() == 0

        for route in ("prepare", "least-squares", "simulate", "measurements"):
            assert tab.request.post(f"{keyed.url}/{route}", data={}).status == 401
        with Client(keyed.url, key) as client:
            assert len(client.jobs()) == 1
