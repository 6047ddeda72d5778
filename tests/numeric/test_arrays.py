import pickle

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparkrel.numeric.arrays import draw, sort_rows
from sparkrel.numeric.bfloat16 import BFLOAT16, narrowed, widened
from sparkrel.numeric.int_map import clear, enter, find, new_int_map
from sparkrel.numeric.packing import Packed, pack, unpack
from sparkrel.numeric.simd import add_scaled, add_vector_times, dot

seeds = st.integers(0, 2**32)


@given(st.sampled_from([3, 2**20, 2**40]).flatmap(lambda top: st.lists(st.tuples(*[st.integers(0, top)] * 3))))
def test_rows_sort_alike_whether_or_not_they_fit_one_word(rows):
    columns = np.array(rows, np.int64).reshape(-1, 3).T
    assert list(zip(*sort_rows(*columns), strict=True)) == sorted(rows)


@given(st.lists(st.integers(-1, 2**62) | st.integers(0, 9)))
def test_an_int_map_numbers_keys_as_they_come_until_it_is_full(keys):
    numbers, expected = new_int_map(8), list(dict.fromkeys(keys))[:8]
    assert [enter(numbers, key) for key in keys] == [expected.index(key) if key in expected else -1 for key in keys]
    clear(numbers)
    assert all(find(numbers, key) == -1 for key in keys)


def test_draws_are_uniform_and_unrelated_between_salts():
    first, second = draw(0, np.arange(100_000)), draw(1, np.arange(100_000))
    assert np.abs(np.histogram(first, 10, (0, 1))[0] - 10_000).max() < 400
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


@given(st.lists(st.floats(width=32)))
def test_sixteen_bits_hold_the_nearest_number_that_they_can(numbers):
    exact = np.array(numbers, np.float32)
    rounded = widened(narrowed(exact, BFLOAT16))
    usual = np.isnan(exact) | (np.abs(exact) < 3e38)
    np.testing.assert_allclose(rounded[usual], exact[usual], rtol=2**-8, atol=1e-40)
    np.testing.assert_array_equal(widened(narrowed(rounded, BFLOAT16)), rounded)


@numba.njit
def products(total, vector, matrix, rows):
    add_vector_times(total, vector, matrix, rows)
    add_scaled(total, 0.5, matrix[0])
    return dot(total, matrix[1])


@given(seeds, st.integers(1, 140), st.sampled_from([np.dtype(np.float32), BFLOAT16]))
def test_vector_instructions_agree_with_numpy_at_any_length(seed, length, dtype):
    random = np.random.default_rng(seed)
    total, vector, matrix = (random.random(shape, np.float32) for shape in (length, 3, (5, length)))
    held, rows = narrowed(matrix, dtype), random.integers(5, size=3)
    expected = total + vector @ widened(held)[rows] + 0.5 * widened(held)[0]
    np.testing.assert_allclose(products(total, vector, held, rows), expected @ widened(held)[1], rtol=1e-5)
    np.testing.assert_allclose(total, expected, rtol=1e-5)


@given(seeds, st.sampled_from([np.int16, np.int32, np.int64, np.float32]), st.sampled_from([0, 3, 40_000]))
def test_packed_arrays_come_back_the_same_and_writable(seed, dtype, length):
    values = np.random.default_rng(seed).integers(-(2**63), 2**63, length).astype(dtype)
    for found in (unpack(pack(values)), pickle.loads(pickle.dumps(Packed.of(np.asarray, [values])))):
        np.testing.assert_array_equal(found, values, strict=True)
        assert found.flags.writeable
