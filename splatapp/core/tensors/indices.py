"""Ids and offsets are int32 until a count outgrows it."""

import numpy as np
import torch

INT32_LIMIT = 2**31 - 1


def index_dtype(largest: int) -> torch.dtype:
    return torch.int32 if largest <= INT32_LIMIT else torch.int64


def numpy_index_dtype(largest: int) -> type[np.signedinteger]:
    return np.int32 if index_dtype(largest) == torch.int32 else np.int64
