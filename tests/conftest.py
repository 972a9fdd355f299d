import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def real_data():
    if "DETECT_TEST_DATA" not in os.environ:
        pytest.skip("DETECT_TEST_DATA names no folder of real datasets")
    return Path(os.environ["DETECT_TEST_DATA"])
