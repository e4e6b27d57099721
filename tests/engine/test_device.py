import pytest
import torch

from genrecon.engine import device
from genrecon.schema.base import InputError


@pytest.mark.parametrize(
    ("message", "memory"),
    [
        ("CUDA error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("cuFFT error: CUFFT_ALLOC_FAILED", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_a_librarys_lack_of_memory_is_not_a_crash(message, memory):
    assert device.is_out_of_memory(RuntimeError(message)) == memory


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a host on which CUDA cannot start")
def test_a_card_that_is_listed_but_cannot_run_is_refused_or_passed_over(monkeypatch, caplog):
    # As under an old driver: NVML lists the card, and the first kernel fails.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(InputError, match=r"cannot run PyTorch's kernels.*driver 580"):
        device.choose_device("cuda")
    assert device.choose_device("auto").type == "cpu" and "driver 580" in caplog.text


def test_a_kernel_with_a_wrong_answer_is_noticed(monkeypatch):
    device.check_kernels(torch.device("cpu"))
    monkeypatch.setattr(torch.fft, "fft2", torch.randn_like)
    with pytest.raises(RuntimeError, match="Fourier transform"):
        device.check_kernels(torch.device("cpu"))
