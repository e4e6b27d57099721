import pytest
import torch
from typer.testing import CliRunner

from genrecon.cli import doctor
from genrecon.cli.main import app


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_sound_device_passes_every_check(device):
    answer = CliRunner().invoke(app, ["doctor", f"--device={device}"])
    assert answer.exit_code == 0, answer.output
    assert answer.output.count(" dB in ") == len(doctor.JOBS) and torch.__version__ in answer.output
    assert ("CUDA graphs" in answer.output) == (device == "cuda")


@pytest.mark.slow
def test_a_missing_card_and_a_poor_result_fail_with_the_cause(monkeypatch):
    answer = CliRunner().invoke(app, ["doctor", "--device=cuda:99"])
    assert answer.exit_code == 1 and "FAILED" in answer.output and "driver 580" in answer.output
    monkeypatch.setattr(doctor, "JOBS", {"blind": ("mnist-vae", 28, {"kind": "mask", "seed": 0}, 2, 25)})
    answer = CliRunner().invoke(app, ["doctor", "--device=cpu"])
    assert answer.exit_code == 1 and "below 25 dB" in answer.output
