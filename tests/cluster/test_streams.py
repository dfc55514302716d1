import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from conan_ray.cluster.streams import _mixed
from conan_ray.training.batches import WINDOW_ROWS


@given(st.integers(1, 40_000), st.integers(0, 9))
def test_mixing_keeps_every_row_once(rows, seed):
    mixed = pa.concat_tables(_mixed(pa.table({"id": np.arange(rows)}), seed))
    np.testing.assert_array_equal(np.sort(mixed["id"]), np.arange(rows))


def test_a_file_sorted_by_label_has_both_classes_in_every_window():
    labels = pa.concat_tables(_mixed(pa.table({"label": np.arange(4 * WINDOW_ROWS) // (2 * WINDOW_ROWS)}), 0))["label"]
    assert np.abs(labels.to_numpy().reshape(4, -1).mean(axis=1) - 0.5).max() < 0.1
