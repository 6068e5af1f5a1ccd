import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rotax.training.batches import batch_rows, shuffled
from rotax.training.step import Feed, draw_for

BATCH, MOST = 4, 300
seeds = st.integers(0, 2**32 - 1)


@jax.jit
def first_batches(seed, count):
    return jax.vmap(lambda step: batch_rows(jax.random.key(seed), step, BATCH, count))(jnp.arange(2 * MOST // BATCH))


@jax.jit
def permutation(seed, count):
    return shuffled(jax.random.key(seed), jnp.arange(MOST) % count, count)


@given(seeds, st.integers(1, MOST))
def test_the_shuffle_is_a_permutation_of_any_count(seed, count):
    assert sorted(np.asarray(permutation(np.uint32(seed), count))[:count]) == list(range(count))


@given(seeds, st.integers(BATCH, MOST))
def test_an_epoch_repeats_no_row_and_the_next_has_another_order(seed, count):
    taken = count - count % BATCH
    first, second = np.asarray(first_batches(np.uint32(seed), count)).ravel()[: 2 * taken].reshape(2, taken)
    for epoch in (first, second):
        assert len(set(epoch)) == taken and set(epoch) <= set(range(count))
    assert count < 16 or (first != second).any()


def test_every_row_is_about_as_likely_to_come_first():
    firsts = jax.vmap(permutation, (0, None))(jnp.arange(4000, dtype=jnp.uint32), 20)[:, 0]
    np.testing.assert_allclose(np.bincount(firsts) / 4000, 1 / 20, atol=0.015)


def test_the_remainder_that_is_passed_over_changes_so_that_every_row_is_taken_as_often():
    rows = jax.vmap(lambda step: batch_rows(jax.random.key(0), step, BATCH, jnp.int32(7)))(jnp.arange(3500))
    assert np.abs(np.bincount(np.ravel(rows)) - 2000).max() < 150


def test_batches_and_keys_are_those_that_released_checkpoints_were_trained_with():
    feed = Feed(None, size=np.int32(5000), total_steps=np.int32(2000), seed=np.uint32(3))
    rows, keys = jax.jit(jax.vmap(lambda step: draw_for(feed, 4, step)))(np.int32([0, 1300]))
    assert rows.tolist() == [[1461, 1108, 4657, 1445], [1983, 3534, 715, 4958]]
    assert jax.random.key_data(keys)[:, 3, 0].tolist() == [3431363355, 2447468765]
