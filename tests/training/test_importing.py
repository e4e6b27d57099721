import argparse
import copy
import os
import weakref
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.optim.swa_utils import update_bn

from genrecon.priors import exported
from genrecon.priors.denoiser import load_denoiser
from genrecon.priors.folder import load_model
from genrecon.priors.registry import BUNDLED, Registry
from genrecon.schema.base import InputError
from genrecon.training import import_file, import_generator, load_weights
from genrecon.training.checkpoints import read_state
from genrecon.training.publish import copy_model

LATENT = 6
Z = torch.randn(9, LATENT, generator=torch.Generator().manual_seed(5))


@pytest.fixture(autouse=True)
def models_dir(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("GENRECON_MODELS_DIR", str(tmp_path / "models"))
    return tmp_path / "models"


def dcgan(side=32, channels=3, head=None, bias=False, last=nn.Tanh):
    """The PyTorch tutorial's generator, but narrow."""
    layers = [nn.ConvTranspose2d(LATENT, 4, 4, 1, 0, bias=bias), nn.BatchNorm2d(4), nn.ReLU(True)]
    for _ in range(side.bit_length() - 4 + (head is not None)):
        layers += [nn.ConvTranspose2d(4, 4, 4, 2, 1, bias=bias), nn.BatchNorm2d(4), nn.ReLU(True)]
    network = nn.Sequential(*layers, head or nn.ConvTranspose2d(4, channels, 4, 2, 1, bias=bias), last())
    nn.init.normal_(network[-2].weight, std=0.4)
    update_bn([torch.randn(128, LATENT, 1, 1)], network)
    return network.eval().requires_grad_(False)


def mlp(last=nn.Tanh):
    network = nn.Sequential(
        nn.Linear(LATENT, 16), nn.ReLU(), nn.Linear(16, 64), last(), nn.Unflatten(1, (8, 8))
    )
    nn.init.normal_(network[2].weight)
    return network


class Then(nn.Module):
    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, z):
        return self.function(self.network(z))


def keyed(network, prefix="main."):
    return {prefix + key: value.clone() for key, value in network.state_dict().items()}


def imported(tmp_path, saved, **options):
    torch.save(saved, tmp_path / "g.pth")
    return import_file(tmp_path / "g.pth", "mine", **options)


def draws(added, expected):
    made = load_model(added.folder).generator(Z)
    return made.shape == expected.shape and torch.allclose(made, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        {"side": 32},
        {"side": 64, "channels": 1},
        {"side": 128},
        {"bias": True},
        {"head": nn.ConvTranspose2d(4, 3, 1, bias=False)},
        {"head": nn.ConvTranspose2d(4, 3, 3, 1, 1)},
        {"head": nn.Conv2d(4, 3, 3, 1, 1)},
    ],
)
def test_a_dcgans_layout_follows_from_its_shapes(tmp_path, layout):
    network = dcgan(**layout)
    added = imported(tmp_path, keyed(network))
    assert added.manifest.generator.kind == "dcgan" and draws(added, network(Z[:, :, None, None]))
    assert {"README.md", "samples.png"} <= {path.name for path in added.folder.iterdir()}


@pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")
@pytest.mark.parametrize("home", [nn.utils, nn.utils.parametrizations], ids=["hooks", "parametrizations"])
@pytest.mark.parametrize("norm", ["spectral_norm", "weight_norm"])
def test_a_dcgan_with_normalised_weights(tmp_path, home, norm):
    network = dcgan(head=nn.Conv2d(4, 3, 3, 1, 1)).requires_grad_(True)
    for layer in network[::3]:
        getattr(home, norm)(layer)
    with torch.no_grad():
        for weight in network.parameters():
            weight.mul_(1 + 0.2 * torch.randn_like(weight))
    update_bn([torch.randn(128, LATENT, 1, 1)] * 9, network)
    state = keyed(network.eval())
    assert draws(imported(tmp_path, state, output_range=(-1, 1)), network(Z[:, :, None, None]))
    del state[next(key for key in state if key.startswith("main.3.") and key.endswith(("_v", "original1")))]
    with pytest.raises(InputError, match=r"main\.3\.weight cannot be worked out"):
        imported(tmp_path, state, replace=True)


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_conditional_generator_is_imported_for_one_class(one_hot):
    class Conditional(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.rest = (nn.Linear if one_hot else nn.Embedding)(10, LATENT), mlp()

        def forward(self, z, labels):
            return self.rest(z + self.embed(labels))

    network, seven = Conditional(), torch.eye(10)[7] if one_hot else 7
    with pytest.raises(InputError, match="condition="):
        import_generator(network, "mine", latent=LATENT)
    added = import_generator(network, "mine", latent=LATENT, condition=seven, output_range=(-1, 1))
    assert draws(added, network(Z, torch.as_tensor(seven)[None])[:, None])


def test_a_dcgan_that_ends_in_a_sigmoid(tmp_path):
    network = dcgan(bias=True, last=nn.Sigmoid)
    assert draws(imported(tmp_path, keyed(network), sigmoid=True), 2 * network(Z[:, :, None, None]) - 1)


def test_a_dcgan_whose_tanh_was_trained_on_zero_to_one(tmp_path):
    network = dcgan()
    network[-2].weight.abs_().div_(4)
    added = imported(tmp_path, keyed(network), output_range=(0, 1))
    assert draws(added, 2 * network(Z[:, :, None, None]) - 1)
    assert load_model(added.folder).generator(torch.zeros(70, LATENT)).shape == (70, 3, 32, 32)


def test_a_crop_in_doubt_is_asked_for():
    file = BUNDLED / "mnist-vae/generator.safetensors"
    with pytest.raises(InputError, match="--size 28"):
        import_file(file, "mine")
    model = load_model(import_file(file, "mine", size=(28, 28), denoiser="mnist-vae").folder)
    bundled, latents = Registry().load("mnist-vae"), torch.randn(2, 32)
    assert torch.equal(model.generator(latents), bundled.generator(latents))
    assert torch.equal(model.denoiser.leave.weight, bundled.denoiser.leave.weight)


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (lambda g: keyed(g, "module.main."), None),
        (lambda g: keyed(g, "_orig_mod.module."), None),
        (lambda g: keyed(g, "model."), None),  # deepinv's network
        (
            lambda g: {"epoch": 3, "state_dict": keyed(g, "backbone_generator.model.")},
            None,
        ),  # and its trainer
        (lambda g: {"netG": keyed(g), "netD": keyed(mlp()), "opt": {"state": {0: keyed(mlp())}}}, None),
        (lambda g: {"state_dict": keyed(g, "gen.main.") | keyed(mlp(), "critic.")}, "gen"),
        (lambda g: {"g": keyed(dcgan()), "g_ema": keyed(g)}, "g_ema"),
        (lambda g: {k: v.double() if v.ndim else v for k, v in keyed(g).items()}, None),
    ],
)
def test_the_ways_that_checkpoints_are_wrapped(tmp_path, wrap, key):
    network = dcgan()
    if key is not None:
        with pytest.raises(InputError, match=f"{key}.*--key"):
            imported(tmp_path, wrap(network))
    assert draws(imported(tmp_path, wrap(network), key=key), network(Z[:, :, None, None]))


def test_keys_that_do_not_match_are_named(tmp_path, models_dir):
    state = keyed(dcgan())
    for saved, message in [
        (state | {"embedding.weight": torch.ones(10, 4)}, "main, embedding"),
        (state | {"main.2.weight": torch.ones(1)}, r"no place.*2\.weight"),
        ({k: v for k, v in state.items() if k != "main.4.bias"}, r"lacks 4\.bias"),
        (keyed(mlp(), ""), "import_generator"),
        (state | {"main.0.weight": state["main.0.weight"] * torch.nan}, "NaN"),
        (dcgan(), "could run code"),
        (torch.ones(3), "state_dict"),
    ]:
        with pytest.raises(InputError, match=message):
            imported(tmp_path, saved)
    for content in (b"", b"<html>404</html>", (tmp_path / "g.pth").read_bytes()[:60]):
        (tmp_path / "bad.pth").write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.pth"):
            import_file(tmp_path / "bad.pth", "mine")
    assert not any(models_dir.iterdir())


class Trap:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize("zipped", [True, False])
def test_both_of_torchs_formats_are_read_and_neither_runs_code(tmp_path, zipped):
    file, base = tmp_path / "g.pth", torch.randn(300, 4)
    kinds = (torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool)
    state = {str(kind): (9 * base.abs()).to(kind) for kind in kinds} | {"turned": base.T, "part": base[7:9]}
    state |= {f"many.{index}": base[index] + 1 for index in range(150)} | {"none": torch.ones(0)}
    torch.save({"epoch": 2, "state_dict": state}, file, _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(read_state(file), state, rtol=0, atol=0)
    if not zipped:
        # As if it had been saved on a GPU.
        file.write_bytes(file.read_bytes().replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0"))
        assert b"cuda:0" in file.read_bytes() and read_state(file)["part"].device.type == "cpu"
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match="copied whole"):
        read_state(file)
    torch.save(state | {"trap": Trap(tmp_path / "ran")}, file, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="mkdir"):
        read_state(file)
    assert not (tmp_path / "ran").exists()


def leave_a_mark(folder):
    os.mkdir(folder)  # noqa: PTH102


class QuietTrap(Trap):
    def __reduce__(self):
        return leave_a_mark, (str(self.folder),)


@pytest.mark.parametrize("zipped", [True, False])
def test_other_objects_in_a_training_checkpoint_are_passed_over_unopened(tmp_path, zipped):
    state, file = keyed(mlp()), tmp_path / "g.pth"
    others = {"fid": np.float64(21.5), "losses": np.ones(3), "args": argparse.Namespace(lr=0.1, out=tmp_path)}
    saved = {"netG": state, "trap": QuietTrap(tmp_path / "ran"), **others}
    torch.save(saved, file, _use_new_zipfile_serialization=zipped)
    allowed = torch.serialization.get_safe_globals()
    torch.testing.assert_close(read_state(file), state, rtol=0, atol=0)
    assert not (tmp_path / "ran").exists() and set(torch.serialization.get_safe_globals()) == set(allowed)


def test_load_weights_leaves_the_layers_of_an_encoder_and_says_so(tmp_path):
    vae = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("fc1", "fc21", "fc22", "fc3", "fc4")})
    torch.save(vae.state_dict(), tmp_path / "vae.pt")
    decoder = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("fc3", "fc4")})
    with pytest.warns(UserWarning, match="also holds fc1, fc21, fc22, which"):
        assert torch.equal(load_weights(decoder, tmp_path / "vae.pt").fc4.weight, vae.fc4.weight)
    with pytest.raises(InputError, match=r"no place in the network for fc3\.bias;"):
        load_weights(nn.ModuleDict({"fc3": nn.Linear(4, 4, bias=False)}), tmp_path / "vae.pt")
    torch.save(mlp().state_dict(), tmp_path / "mlp.pt")
    with pytest.raises(InputError, match=r"no place in the network for 2\.weight"):
        load_weights(mlp()[:1], tmp_path / "mlp.pt")


def test_load_weights_takes_one_part_of_a_checkpoint_strictly(tmp_path):
    network, file = mlp(), tmp_path / "vae.safetensors"
    save_file(keyed(network, "module.decoder.") | keyed(mlp(), "module.encoder."), file)
    assert torch.equal(load_weights(mlp(), file, key="decoder")(Z), network(Z))
    with pytest.raises(InputError, match=r"lacks 0\.weight.*no place.*decoder\.0"):
        load_weights(mlp(), file)
    with pytest.raises(InputError, match=r"another shape in 0\.weight"):
        load_weights(nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, 64)), file, key="decoder")


@pytest.mark.parametrize("fault", ["absent", "untouched", "nan", "stale"])
def test_invalid_batch_norm_statistics_are_noticed_and_measured(tmp_path, fault):
    network = dcgan()
    state = keyed(network)
    for key in [key for key in state if "running" in key]:
        if fault == "absent":
            del state[key]
        elif fault == "stale":
            state[key] *= 20
        else:
            state[key].fill_(torch.nan if fault == "nan" else "var" in key)
    if fault == "stale":
        with pytest.raises(InputError, match="--batch-norm measure"):
            imported(tmp_path, state)
    added = imported(tmp_path, state, batch_norm="measure" if fault == "stale" else "auto")
    assert "BatchNorm statistics were measured" in added.notes[0]
    assert (load_model(added.folder).generator(Z) - network(Z[:, :, None, None])).std() < 0.1


@pytest.mark.filterwarnings("ignore:The tensor attribute")  # of spectral_norm, at export
def test_a_module_is_stored_as_standard_normal_latents_to_plus_minus_one(tmp_path):
    network = nn.Sequential(
        nn.utils.spectral_norm(nn.Linear(LATENT, 16)),
        nn.BatchNorm1d(16, track_running_stats=False),
        nn.Dropout(),
        nn.Linear(16, 60),
        nn.Sigmoid(),
    )
    network(Z)
    module = Then(network, lambda flat: 255 * flat.view(-1, 4, 5, 3) + torch.zeros(1, device=flat.device))
    added = import_generator(module, "mine", latent=LATENT, latents="uniform", output_range=(0, 255))
    assert network.training and network[1].running_mean is None, "the caller's module was changed"

    # Without statistics, a large batch is what the measured ones stand for.
    many = torch.cat([Z, torch.randn(4000, LATENT)])
    expected = module.eval()(2 * torch.special.ndtr(many) - 1)[:9].permute(0, 3, 1, 2) / 127.5 - 1
    generator = load_model(added.folder).generator
    assert torch.allclose(generator(Z), expected, atol=0.08)
    assert torch.allclose(generator.eval()(Z[:1]), generator(Z)[:1], atol=1e-5)

    # The meta device stands in for CUDA: the zeros above are written into the graph with their device.
    moved = copy.deepcopy(generator).to("meta")
    assert moved(Z.to("meta")).device.type == "meta" and generator(Z).device.type == "cpu"
    with zipfile.ZipFile(added.folder / "generator.pt2") as archive:
        assert not any(__file__.encode() in archive.read(name) for name in archive.namelist())


@pytest.mark.gpu
def test_an_exported_generator_runs_on_cuda():
    module = Then(mlp(), lambda x: x + torch.zeros(1, device=x.device))
    generator = load_model(import_generator(module, "mine", latent=LATENT).folder).generator
    assert torch.allclose(copy.deepcopy(generator).cuda()(Z.cuda()).cpu(), generator(Z), atol=1e-3)


def test_an_archive_is_imported_and_its_model_error_measured(tmp_path):
    network = Then(mlp(nn.Sigmoid), lambda x: x.flatten(1)).requires_grad_(False)
    dynamic = ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(network, (Z,), dynamic_shapes=dynamic), tmp_path / "g.pt2")
    with pytest.raises(InputError, match="--shape"):
        import_file(tmp_path / "g.pt2", "mine")
    # Each pixel is moved by 0.05, a variance of 0.01 on [-1, 1]; clipping and the fit remove some.
    clean = network(torch.randn(12, LATENT)).view(-1, 8, 8)
    np.save(tmp_path / "real.npy", (clean + 0.05 * torch.randn_like(clean).sign()).clamp(0, 1))
    added = import_file(tmp_path / "g.pt2", "mine", shape=(1, 8, 8), images=tmp_path / "real.npy")
    assert draws(added, 2 * network(Z).view(-1, 1, 8, 8) - 1)
    assert 0.004 < added.manifest.model_error < 0.015 and not added.notes


def test_a_large_archives_weights_go_at_once_with_their_model(monkeypatch):
    model = load_model(import_generator(mlp(), "mine", latent=LATENT).folder)
    monkeypatch.setattr(exported, "LARGE_BYTES", len(model.generator.archive))
    weights = weakref.ref(next(model.generator.parameters()))
    del model
    assert weights() is None


def test_archives_that_cannot_serve_are_refused(tmp_path):
    dynamic = ({0: torch.export.Dim("batch")},)
    normalised = nn.Sequential(nn.Linear(LATENT, LATENT), nn.BatchNorm1d(LATENT), mlp())
    fresh = copy.deepcopy(normalised).eval()
    normalised(Z)
    for network, shapes, message in [
        (mlp(), None, "batches of exactly 9"),
        (fresh, dynamic, "statistics are not valid"),
        (normalised, dynamic, r"depends on the others.*eval"),
    ]:
        torch.export.save(torch.export.export(network, (Z,), dynamic_shapes=shapes), tmp_path / "g.pt2")
        with pytest.raises(InputError, match=message):
            import_file(tmp_path / "g.pt2", "mine")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - 0.1 * x.mean(0), "depends on the others"),
        (lambda x: x + 0.01 * torch.randn_like(x), "different images for the same latents"),
        (lambda x: x.detach(), "no gradient"),
        (lambda x: (x * 100).round() / 100, "gradient.*zero"),
        (lambda x: (x + x.detach()) / 2, "finite differences"),
        (lambda x: x * 0, "one image"),
        (lambda x: x.log(), "NaN"),
        (lambda x: (x, x), "returns a tuple"),
        (lambda x: x + 0 * x[1], "batch of 1"),
        (lambda x: x * 255, "far outside"),
        (lambda x: x if x.sum() < 1e9 else -x, r"torch\.export cannot follow"),
    ],
)
def test_generators_that_would_give_wrong_results_are_refused(models_dir, function, message):
    with pytest.raises(InputError, match=message):
        import_generator(Then(mlp(), function), "mine", latent=LATENT, output_range=(-1, 1))
    assert not any(models_dir.iterdir())


@pytest.mark.parametrize(
    "function", [lambda x: x / 2, lambda x: 0.55 * x + 0.45, lambda x: 1.2 * x, lambda x: 0.3 * x + 0.6]
)
def test_an_output_range_in_doubt_is_not_guessed(function):
    with pytest.raises(InputError, match="--output-range"):
        import_generator(Then(mlp(), function), "mine", latent=LATENT)


def test_an_answer_about_the_range_is_used():
    network = mlp()
    added = import_generator(Then(network, lambda x: x / 2), "mine", latent=LATENT, ask=lambda _: (-0.5, 0.5))
    assert draws(added, network(Z)[:, None])


def test_a_generator_can_take_a_denoiser_of_other_channels():
    model = load_model(import_generator(mlp(), "mine", latent=LATENT, denoiser="cifar10-vae").folder)
    ours, theirs = (
        load_denoiser(each, torch.device("cpu")) for each in (model, Registry().load("cifar10-vae"))
    )
    images, sigma = model.generator(Z), torch.full((len(Z),), 0.2)
    assert images.shape[1] == 1 and torch.equal(ours(images, sigma), theirs(images, sigma))


def test_names_that_are_taken_or_unsafe_are_refused(tmp_path, models_dir):
    for name, message in [("mnist-vae", "--replace"), ("../up", "cannot name"), (".hidden", "cannot name")]:
        with pytest.raises(InputError, match=message):
            import_generator(mlp(), name, latent=LATENT)
    assert list(tmp_path.rglob("*")) == [models_dir]


def test_a_copied_model_holds_the_denoiser_that_it_shared(models_dir):
    added = copy_model(BUNDLED / "mnist-vae", "digits", models_dir)
    assert all((added.folder / name).parent == added.folder for name in added.manifest.files)
    assert Registry([models_dir]).load("digits").denoiser is not None
