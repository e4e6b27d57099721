from itertools import accumulate

import torch


def peak_bytes(denoiser, noisy):
    """The most that the CPU's allocator holds for one pass."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        denoiser(noisy, torch.full((len(noisy),), 0.2))
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
