"""The bundled `natural` model: any operator and size, any scale, and instruments' readings as they come."""

import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from scipy.ndimage import gaussian_filter

from genrecon.engine import Engine
from genrecon.engine.tiling import Tiles
from genrecon.operators import array_id, build
from genrecon.schema.effort import ROUNDS, UPDATE_PASSES
from genrecon.schema.request import Request
from genrecon.solvers.admm import Solved
from genrecon.solvers.correction import Correction
from genrecon.solvers.spectrum import responses
from genrecon.solvers.splitting import Problem, Split
from genrecon.solvers.steps import Pass, run, through
from tests.parts import CPU, generated, psnr, run_all, spec_of


def photograph(channels, height, width):
    with get_sample_data("grace_hopper.jpg") as file:
        picture = Image.open(file).convert("L" if channels == 1 else "RGB").resize((width, height))
    return np.atleast_3d(picture).transpose(2, 0, 1)[None] / 255


GREY, COLOUR = photograph(1, 64, 64), photograph(3, 48, 40)
BELL = np.exp(-(np.arange(-4, 5) ** 2) / 4)
KERNEL = np.outer(BELL, BELL) / BELL.sum() ** 2
LINES = np.repeat((np.random.RandomState(0).rand(64) < 0.3) | (abs(np.arange(64) - 32) < 8), 64).reshape(
    64, 64
)
BLOCKS = {"kind": "gaussian", "seed": 0, "block": 16}
CASES = {
    "blocks": (GREY, BLOCKS, 16 * 64),
    "odd sides": (photograph(1, 37, 61), {"kind": "hadamard"}, 900),
    "colour": (COLOUR, {"kind": "mask", "seed": 0}, 2000),
    "blur": (GREY, {"kind": "convolution", "kernel": array_id(KERNEL)}, None, KERNEL),
    "fourier": (GREY, {"kind": "fourier", "mask": array_id(LINES), "centered": True}, None, LINES),
    "radon": (GREY, {"kind": "radon", "angles": list(range(0, 180, 10)), "bins": 92}, None),
}


def solved(engine, truth, sensing, m, *arrays, change=lambda y: y, said=None, **fields):
    y = change(build(spec_of(sensing), truth.shape[1:], m, *arrays).measure(truth))
    fields = {"model": "natural", "effort": "fast", "seed": 0, "shape": truth.shape[1:], **fields}
    return engine.reconstruct(Request(measurements=y, sensing=sensing | (said or {}), **fields), *arrays)


def noisy(std):
    return lambda y: y + std * np.random.RandomState(0).standard_normal(y.shape)


def codes(result):
    return [notice.code for notice in result.summary.warnings]


@pytest.mark.parametrize("name", CASES)
def test_every_operator_gives_a_good_image_that_knows_its_error(engine, name):
    truth, result = CASES[name][0], solved(engine, *CASES[name])
    error = ((result.images - truth) ** 2).mean()
    assert psnr(result.images, truth) > 23
    assert 1 / 3 < result.summary.diagnostics[0].estimated_mse / error < 3
    assert result.draws.shape == (1, 1, 1, *truth.shape[1:]) and result.latents is None
    assert (result.phase is not None) == (name == "fourier")
    assert not codes(result)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_image_scales_with_y(models, scale):
    engine = Engine(models, "cpu", dtype=torch.float32)
    plain, scaled = (solved(engine, *CASES["blocks"], change=lambda y, k=k: k * y) for k in (1, scale))
    np.testing.assert_allclose(scaled.images / scale, plain.images, atol=1e-3)
    np.testing.assert_allclose(scaled.std / scale, plain.std, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "std"), [("blur", 0.01), ("radon", 0.3), ("blocks", 0.1)])
def test_undeclared_noise_is_found(engine, name, std):
    told, untold = (
        solved(engine, *CASES[name], change=noisy(std), noise_std=said, effort="normal", sampler={"steps": 1})
        for said in (std, None)
    )
    assert untold.summary.resolved.noise_std[0] == pytest.approx(std, rel=0.35)
    assert psnr(untold.images, GREY) > psnr(told.images, GREY) - 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("ground", "sign"), [(0, 1), (1, -1)], ids=["bright", "dark"])
def test_spots_that_the_start_blurs_are_recovered_in_full(engine, ground, sign):
    spots = gaussian_filter(1.0 * (np.random.default_rng(5).random((1, 1, 64, 64)) < 0.003), (0, 0, 1.2, 1.2))
    truth = ground + sign * spots / spots.max()
    result = solved(
        engine,
        truth,
        BLOCKS | {"block": 32},
        408,
        noise_std=0,
        effort="normal",
        sampler={"steps": 1, "chains": 1},
    )
    assert psnr(result.images, truth) > 42


@pytest.mark.slow
def test_texture_under_very_few_patterns_is_not_taken_for_a_wrong_seed(engine):
    grainy, sensing = (
        GREY + 0.15 * np.random.default_rng(0).standard_normal(GREY.shape),
        BLOCKS | {"block": 32},
    )
    fields = {"effort": "normal", "sampler": {"steps": 1, "chains": 1}}
    right, wrong = (solved(engine, grainy, sensing, 40, said={"seed": seed}, **fields) for seed in (0, 1))
    assert (codes(right), codes(wrong)) == ([], ["does_not_fit"])


@pytest.mark.slow
def test_mild_noise_on_a_smooth_image_does_not_pass_for_texture(engine):
    smooth, halved = photograph(1, 1024, 1024)[:, :, 400:464, 420:484], {"kind": "downsample", "factor": 2}
    fields = {"effort": "normal", "sampler": {"steps": 1, "chains": 1}, "change": noisy(0.012)}
    told, untold = (solved(engine, smooth, halved, None, noise_std=said, **fields) for said in (0.012, None))
    assert untold.summary.resolved.noise_std[0] == pytest.approx(0.012, rel=0.4)
    assert psnr(untold.images, smooth) > psnr(told.images, smooth) - 1.2


def test_in_haste_only_a_noisy_image_is_solved_again(models):
    engine, passed = Engine(models, "cpu", dtype=torch.float32), []
    engine.warm("natural").denoiser.network.register_forward_pre_hook(
        lambda _, given: passed.append(len(given[0]))
    )
    smooth = np.broadcast_to(np.linspace(0.1, 0.9, 64), (3, 1, 64, 64))
    clean, alone = solved(engine, smooth, BLOCKS, 1024), sum(passed)
    stds = np.array([[0], [0.2], [0]])
    mixed = solved(engine, smooth, BLOCKS, 1024, change=noisy(stds))
    assert sum(passed) - 2 * alone == UPDATE_PASSES + ROUNDS
    np.testing.assert_allclose(mixed.images[::2], clean.images[::2], atol=1e-4)
    assert mixed.summary.resolved.noise_std == pytest.approx(list(stds[:, 0]), abs=0.08)
    assert psnr(mixed.images[1:2], smooth[:1]) > 28


def test_an_offset_is_found_and_an_unknown_gain_is_said_to_be_so(engine):
    plain = solved(engine, *CASES["blocks"])
    raw = solved(engine, *CASES["blocks"], change=lambda y: 40 * y + 100, gain="auto")
    resolved = raw.summary.resolved
    assert resolved.offset[0] == pytest.approx(100, abs=1) and plain.summary.resolved.offset == [0]
    assert psnr(raw.images * resolved.gain[0] / 40, GREY) > psnr(plain.images, GREY) - 0.3
    assert codes(raw) == ["gain_not_identified"]


def spiked(y):
    y = y.copy()
    y[:, 5::97] += 20 * y.std()
    return y


@pytest.mark.parametrize("damage", [spiked, lambda y: y.clip(max=np.quantile(y, 0.97))])
def test_outlying_and_saturated_readings_are_left_out(engine, damage):
    plain, damaged = solved(engine, *CASES["blocks"]), solved(engine, *CASES["blocks"], change=damage)
    assert psnr(damaged.images, GREY) > psnr(plain.images, GREY) - 1
    assert codes(damaged) == ["readings_left_out"]


def test_photon_counts_give_their_factor(engine):
    def counted(y):
        return np.random.RandomState(0).poisson(50 * y) / 50

    result = solved(
        engine, GREY, {"kind": "mask", "seed": 0}, 4096, change=counted, noise="poisson", effort="normal"
    )
    assert result.summary.resolved.poisson_factor[0] == pytest.approx(1 / 50, rel=0.35)


@pytest.mark.parametrize(
    ("truth", "sensing", "m", "said", "named"),
    [
        (GREY, BLOCKS, 1024, {"seed": 1}, "seed"),
        (GREY, BLOCKS | {"rng": "torch-cpu"}, 1024, {"rng": "numpy"}, 'sensing.rng "torch-cpu"'),
        (GREY, {"kind": "hadamard", "order": "cake-cutting"}, 800, {"order": "sequency"}, '"cake-cutting"'),
        (
            COLOUR,
            {"kind": "mask", "seed": 0, "layout": "hwc"},
            2000,
            {"layout": "chw"},
            'sensing.layout "hwc"',
        ),
    ],
)
def test_a_wrong_convention_is_named(engine, truth, sensing, m, said, named):
    result = solved(engine, truth, sensing, m, said=said)
    assert not result.summary.diagnostics[0].fits
    assert named in result.summary.warnings[0].message


@pytest.mark.slow
@pytest.mark.parametrize(("model", "level"), [("natural", 0.0), ("natural", 0.5), ("mnist-vae", 0.0)])
@pytest.mark.parametrize(("kind", "noise_std"), [("gaussian", None), ("mask", None), ("hadamard", 0.01)])
def test_a_blank_image_comes_back_with_no_warning(engine, model, level, kind, noise_std):
    truth = np.full((1, 1, 28, 28), level)
    sensing = {"kind": kind} | ({} if kind == "hadamard" else {"seed": 0})
    result = solved(engine, truth, sensing, 700, model=model, noise_std=noise_std)
    assert abs(result.images - truth).mean() < 0.02
    assert not codes(result)


def test_a_grey_field_that_the_digit_model_cannot_make_is_flagged(engine):
    result = solved(
        engine, np.full((1, 1, 28, 28), 0.5), {"kind": "gaussian", "seed": 0}, 700, model="mnist-vae"
    )
    assert codes(result) == ["does_not_fit"]


def test_a_declared_range_that_the_data_contradict_is_flagged(engine):
    result = solved(engine, *CASES["blocks"], change=lambda y: 255 * y, pixel_range=(0, 1))
    assert codes(result) == ["does_not_fit"]


def test_a_generator_as_large_as_the_block_gives_one_image(engine, models):
    tiles = generated(models.load("mnist-dcgan"), 4)[:, 0]
    truth = np.block([[tiles[0], tiles[1]], [tiles[2], tiles[3]]])[None, None, :50, :54]
    result = solved(engine, truth, {"kind": "gaussian", "seed": 0, "block": 28}, 4 * 150, model="mnist-vae")
    assert result.latents.shape[:2] == (1, 2) and result.latents.shape[3] == 4 * 32
    assert psnr(result.images, truth) > psnr(result.sampler_mean, truth) + 3 > 20
    assert result.summary.resolved.refinement == ["admm"] and result.decoded.shape == (1, 4, 1, 50, 54)


@pytest.mark.slow
def test_a_digits_gain_is_flagged_or_found(engine, models):
    case = generated(models.load("mnist-dcgan"), 1, seed=4), {"kind": "gaussian", "seed": 0}, 300
    dim, found = (
        solved(engine, *case, change=lambda y: 0.7 * y, model="mnist-vae", gain=gain)
        for gain in (None, "auto")
    )
    assert codes(dim) == ["does_not_fit"] and not codes(found)
    assert found.summary.resolved.gain[0] == pytest.approx(0.7, rel=0.03)


@pytest.mark.slow
def test_a_blur_rounded_to_8_bits_needs_no_declared_noise_nor_its_last_row(engine, models):
    bell = np.exp(-(np.subtract.outer(np.arange(28), np.arange(28)) ** 2) / 2 / 1.3**2)
    matrix, truth = (
        np.kron(bell, bell) / bell[14].sum() ** 2,
        generated(models.load("mnist-dcgan"), 2, seed=4),
    )

    def quality(rows, noise_std):
        sensing = {"kind": "matrix", "id": array_id(rows)}
        fields = {"model": "mnist-vae", "noise_std": noise_std, "change": lambda y: np.round(255 * y) / 255}
        result = solved(engine, truth, sensing, None, rows, **fields)
        assert not codes(result)
        return psnr(result.images, truth)

    declared = quality(matrix, 12**-0.5 / 255)
    assert declared > 30
    assert min(quality(matrix, None), quality(matrix[:-1], None)) > declared - 1.5


@pytest.mark.parametrize(
    ("shape", "pixels"), [((3, 2, 50, 71), 900), ((1, 1, 9, 400), 1000), ((5, 1, 8, 8), 128)]
)
def test_tiles_cover_the_image_within_their_bound(shape, pixels):
    def smooth(noisy, sigma):
        return torch.nn.functional.avg_pool2d(noisy, 5, 1, 2) * sigma[:, None, None, None]

    def bounded(noisy, sigma):
        assert noisy[:, 0].numel() <= pixels
        return smooth(noisy, sigma)

    def once():
        return (yield asked)

    asked = Pass(torch.randn(shape), torch.rand(shape[0]))
    torch.testing.assert_close(run(through(once(), Tiles(pixels, 2)), bounded), smooth(*asked[:2]))


def test_a_large_job_reports_progress_lets_others_by_and_can_be_cancelled(models):
    engine = Engine(models, "cpu")

    def submit(key, side, owner, effort):
        y = np.random.RandomState(0).rand(side * side // 4)
        fields = {"model": "natural", "shape": (1, side, side), "effort": effort}
        engine.submit(
            key, Request(measurements=y, sensing={"kind": "downsample", "factor": 2}, **fields), owner=owner
        )

    for index in range(3):
        submit(f"large {index}", 128, "ann", "best")
    while engine.busy and not any(each.fraction for each in engine.progress().values()):
        engine.advance()
    submit("small", 32, "bo", "fast")
    while not (ended := engine.advance()):
        pass
    assert [outcome.key for outcome in ended] == ["small"] and ended[0].result is not None
    assert 0 < max(each.fraction for each in engine.progress().values()) < 0.5
    for index in range(3):
        engine.cancel(f"large {index}")
    assert not engine.busy and not run_all(engine)


@pytest.mark.slow
def test_a_black_region_does_not_hide_the_photon_noise_elsewhere(engine):
    truth = GREY * (np.arange(64) >= 24)
    sensing = {"kind": "bernoulli", "seed": 0, "values": "binary", "block": 4}
    fields = {"change": lambda y: np.random.RandomState(0).poisson(20 * y) / 20, "effort": "normal"}
    result = solved(engine, truth, sensing, 8 * 256, noise="poisson", **fields)
    assert result.summary.resolved.poisson_factor[0] == pytest.approx(1 / 20, rel=0.4)
    plain = solved(engine, truth, sensing, 8 * 256, **fields)
    assert psnr(plain.images, truth) > psnr(result.images, truth) - 1.5


def test_binary_patterns_that_overdetermine_a_sliver_of_an_edge_block_stay_stable(engine):
    sensing = {"kind": "bernoulli", "seed": 1, "values": "binary", "block": 30}
    assert psnr(solved(engine, GREY, sensing, 9 * 270, noise_std=0).images, GREY) > 26


def test_a_mask_with_the_wrong_seed_is_flagged_and_a_smooth_image_is_not(engine):
    mask = {"kind": "mask", "seed": 0}
    assert codes(solved(engine, GREY, mask, 1024, said={"seed": 1})) == ["does_not_fit"]
    ramp = np.linspace(0, 1, 64)[None, None, :, None].repeat(64, 3)
    assert not codes(solved(engine, np.concatenate([GREY, ramp]), mask, 1024))


@pytest.mark.slow
def test_a_deblurred_digit_keeps_its_black_and_a_wider_blur_is_noticed(engine, models):
    truth = (1.2 * generated(models.load("mnist-dcgan"), 3, seed=4) - 0.1).clip(0, 1)

    def deblurred(width):
        true, said = (np.outer(*[np.exp(-((np.arange(-4, 5) / each) ** 2) / 2)] * 2) for each in (width, 1))
        sensing, said = {"kind": "convolution", "kernel": array_id(said / said.sum())}, said / said.sum()
        y = build(spec_of(sensing), (1, 28, 28), None, true / true.sum()).measure(truth)
        request = Request(model="mnist-vae", measurements=np.round(255 * y) / 255, sensing=sensing, seed=0)
        return engine.reconstruct(request, said)

    right, wrong = deblurred(1.0), deblurred(1.1)
    assert psnr(right.images, truth) > 36 and not codes(right)
    assert [(notice.code, notice.images) for notice in wrong.summary.warnings] == [("too_soft", [0, 1, 2])]


@pytest.mark.parametrize(
    "phase", [np.pi / 2, np.pi, np.linspace(0, 4, 64)], ids=["imaginary", "negative", "ramp"]
)
def test_a_complex_images_error_bar_holds_whatever_its_phase(engine, phase):
    result = solved(engine, GREY * np.exp(1j * phase), *CASES["fourier"][1:])
    assert psnr(result.images, GREY) > 28
    assert (abs(result.images - GREY) < 2 * result.std).mean() > 0.9


@pytest.mark.slow
def test_a_gain_that_a_thinner_digit_would_explain_is_flagged_and_noise_is_not(engine, models):
    case = generated(models.load("mnist-dcgan"), 3, seed=4), {"kind": "gaussian", "seed": 0}, 120
    dim, rough = (
        solved(engine, *case, change=change, model="mnist-vae") for change in (lambda y: 0.7 * y, noisy(0.1))
    )
    assert [each.fits for each in dim.summary.diagnostics] == [False] * 3 and dim.images.max() > 0.9
    assert not codes(rough)


@pytest.mark.slow
def test_a_thumbnails_mask_with_the_wrong_seed_is_flagged(engine):
    whole = photograph(3, 128, 96)[0]
    truth = whole.reshape(3, 4, 32, 3, 32).transpose(1, 3, 0, 2, 4).reshape(12, 3, 32, 32)
    fields = {"model": "cifar10-vae", "refine": "none", "sampler": {"steps": 2}}
    right, wrong = (
        solved(engine, truth, {"kind": "mask", "seed": 0}, 768, said={"seed": seed}, **fields).summary
        for seed in (0, 1)
    )
    assert not any("sensing seed" in notice.message for notice in right.warnings)
    assert sum(each.fits for each in wrong.diagnostics) <= 1


@pytest.mark.parametrize(("ceiling", "wanted"), [(0.2, True), (1.0, False)])
def test_a_digit_whose_ink_all_reads_the_same_is_saturated_unless_that_is_white(
    engine, models, ceiling, wanted
):
    truth = 1.0 * (generated(models.load("mnist-dcgan"), 1, seed=4) > 0.5)
    fields = {"model": "mnist-vae", "change": lambda y: y.clip(max=ceiling)}
    assert ("saturated" in codes(solved(engine, truth, {"kind": "mask", "seed": 0}, 196, **fields))) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("effort", ["fast", "normal"])
@pytest.mark.parametrize(("block", "m"), [(16, 16 * 20), (None, 320)])
def test_few_binary_patterns_do_as_well_as_signed_ones(engine, block, m, effort):
    fields = {"effort": effort, "noise_std": 0, "sampler": {"steps": 1, "chains": 1}}
    signed, binary = (
        solved(engine, GREY, {"kind": "bernoulli", "seed": 0, "block": block, "values": values}, m, **fields)
        for values in ("signs", "binary")
    )
    assert psnr(binary.images, GREY) > psnr(signed.images, GREY) - 0.7


@pytest.mark.slow
def test_exact_readings_of_a_blur_need_not_be_declared_so(engine):
    fields = {"effort": "normal", "sampler": {"steps": 1, "chains": 1}}
    told, untold = (solved(engine, *CASES["blur"], noise_std=said, **fields) for said in (0, None))
    assert psnr(untold.images, GREY) > psnr(told.images, GREY) - 0.5


@pytest.mark.parametrize(
    ("share", "peak", "applied"),
    [(0.1, 1.0, True), (0.001, 1.0, False), (0.1, 4.0, True), (0.1, 400.0, False)],
)
def test_the_corrector_changes_no_image_unlike_those_it_learned_on(share, peak, applied):
    operator = build(spec_of({"kind": "downsample", "factor": 2}), (1, 16, 16)).to(CPU)
    image, one = torch.full((1, 256), peak), torch.ones(1, 1)
    problem = Problem(operator, operator.forward(image), 0 * one)
    state = Split(image, 0 * image, 0 * problem.target, 0 * image, one)
    correction = Correction(run(responses(operator, CPU)), 1)
    steps = correction.corrected(problem, Solved(image, state, one, share * one, 1), 1)
    found, _ = run(steps, corrector=lambda *_: (torch.arange(16.0) % 2).expand(1, 2, 16, 16))
    assert ((found - image).abs().max() > 0.05) == applied


def test_at_fast_a_mirrored_blur_takes_three_passes_and_stays_near_the_default(models):
    engine, passes = Engine(models, "cpu"), []
    prior, fields = (
        engine.warm("natural"),
        {"change": noisy(0.005), "noise_std": 0.005, "said": {"boundary": "reflect"}},
    )
    for network in (prior.denoiser.network, prior.corrector):
        network.register_forward_pre_hook(lambda *_: passes.append(1))
    fast = solved(engine, *CASES["blur"], **fields)
    assert len(passes) == 3
    assert (
        psnr(fast.images, GREY)
        > psnr(solved(engine, *CASES["blur"], effort="normal", **fields).images, GREY) - 0.8
    )


@pytest.mark.slow
def test_the_error_bar_holds_where_noise_leaves_only_the_coarsest_shapes(engine):
    truth, sensing = photograph(1, 128, 128), {"kind": "radon", "angles": list(range(0, 180, 7)), "bins": 182}
    result = solved(engine, truth, sensing, None, change=noisy(7), noise_std=7, effort="normal")
    assert 0.6 < result.summary.diagnostics[0].estimated_mse / ((result.images - truth) ** 2).mean() < 2
    assert (abs(result.images - truth) < 2 * result.std).mean() > 0.9


def test_the_error_bar_of_an_exact_blur_is_not_too_wide(engine):
    result = solved(engine, *CASES["blur"], noise_std=0, effort="normal")
    assert 0.5 < result.summary.diagnostics[0].estimated_mse / ((result.images - GREY) ** 2).mean() < 2
