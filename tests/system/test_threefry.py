import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry2x32_p

from rotax.system.threefry import threefry


def test_it_gives_the_answer_that_the_authors_publish():
    key, words = np.uint32([0x13198A2E, 0x03707344]), np.uint32([0x243F6A88, 0x85A308D3])
    assert np.array_equal(jax.jit(threefry)(*key, *words), np.uint32([0xC4923A9C, 0x483DF7A0]))


@pytest.mark.parametrize(("of_keys", "of_words"), [((), (3,)), ((7, 1), (1, 100)), ((512,), (512,)), ((), (0,))])
def test_it_gives_the_bits_of_jax_in_any_shape(rng, of_keys, of_words):
    operands = [rng.integers(2**32, size=shape, dtype=np.uint32) for shape in (of_keys, of_keys, of_words, of_words)]
    assert np.array_equal(jax.jit(threefry)(*operands), threefry2x32_p.bind(*map(jnp.asarray, operands)))
