"""Noise that changes slowly, so that it moves a system further than white noise does."""

from functools import lru_cache

import torch
from torch import Tensor


@lru_cache
def colouring(steps: int, colour: float, device: torch.device | str = "cpu") -> Tensor:
    """[steps, steps], which turns white noise into noise of the same variance and of power 1/f^colour."""
    gain = torch.fft.rfftfreq(steps, dtype=torch.float32, device="cpu").clamp(min=1 / steps) ** (-colour / 2)
    matrix = torch.fft.irfft(torch.fft.rfft(torch.eye(steps).to(gain)) * gain, n=steps)
    return (matrix / matrix.norm(dim=1, keepdim=True)).to(device)
