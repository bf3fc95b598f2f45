"""Rounding rows to bytes, in one compiled pass. Like `packing.py`, this file never travels with a checkpoint."""

import contextlib

import numba
import numpy as np

LIMIT, ZERO = 127, 128
MIXING_STEPS = 3
MIXED_CHANNELS = 4**MIXING_STEPS


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def to_bytes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Float32 `rows` (count, size), mixed, as bytes and scales (count, 1): a value is (byte - `ZERO`) x scale.

    A few channels of a decoder are far larger than the rest, and would take up a row's whole range. So a Hadamard
    transform first spreads each over `MIXED_CHANNELS`. It is a rotation, which changes no product of two rows.
    """
    count, size = rows.shape
    levels, scales = np.empty((count, size), np.uint8), np.empty((count, 1), np.float32)
    mixed, spare, part = np.empty(size, np.float32), np.empty(size, np.float32), size // 4
    for row in range(count):
        source = rows[row]
        for _ in range(MIXING_STEPS):  # each mixes neighbours and parts the results, so that the next mixes others
            first, second, third, fourth = mixed[:part], mixed[part:], mixed[2 * part :], mixed[3 * part :]
            for place in range(part):
                a, b, c, d = source[4 * place], source[4 * place + 1], source[4 * place + 2], source[4 * place + 3]
                first[place], second[place] = (a + b) + (c + d), (a - b) + (c - d)
                third[place], fourth[place] = (a + b) - (c + d), (a - b) - (c - d)
            source, mixed, spare = mixed, spare, mixed

        bits, most = source.view(np.int32), np.int32(0)  # sizes are ordered as their bits, which vectorises
        for place in range(size):
            most = max(most, np.int32(bits[place] & 0x7FFFFFFF))
        step = max(np.int32(most).view(np.float32), np.float32(1e-30)) / np.float32(LIMIT)
        gain, own = np.float32(1) / step, levels[row]
        for place in range(size):
            own[place] = np.int32(source[place] * gain + np.float32(ZERO + 0.5))
        scales[row] = step * MIXED_CHANNELS**-0.5
    return levels, scales


with contextlib.suppress(RuntimeError):  # no folder can be written to, so each process compiles it
    to_bytes.enable_caching()
