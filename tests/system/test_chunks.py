import threading

import numpy as np
import pytest

from rotax.system.chunks import map_chunks
from rotax.system.parallel import THREADS


@pytest.mark.parametrize("at_once", [1, 2])
@pytest.mark.parametrize("count", [1, 4, 11])
def test_rows_keep_their_order_and_every_chunk_has_one_shape(count, at_once):
    def doubled(rows):
        assert len(rows) == 4
        return {"twice": 2 * rows}

    np.testing.assert_array_equal(map_chunks(doubled, np.arange(count), 4, "", at_once)["twice"], 2 * np.arange(count))


@pytest.mark.skipif(THREADS < 2, reason="There is one core.")
def test_two_chunks_run_at_once():
    both = threading.Barrier(2, timeout=60)
    assert sorted(map_chunks(lambda rows: np.array([both.wait()]), np.arange(2), 1, at_once=2)) == [0, 1]


def test_a_failure_in_a_thread_reaches_the_caller_and_stops_the_work():
    begun = []

    def failing(rows):
        begun.append(rows[0])
        raise MemoryError

    with pytest.raises(MemoryError):
        map_chunks(failing, np.arange(100), 1, at_once=2)
    assert len(begun) <= 2
