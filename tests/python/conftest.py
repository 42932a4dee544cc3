import numpy as np
import pytest
import torch
from hypothesis import settings

from support import RANDOM

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    RANDOM.bit_generator.state = np.random.PCG64(0).state
