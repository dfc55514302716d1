import pytest
from hypothesis import given
from hypothesis import strategies as st

from conan_ray.cluster.placement import Node, place
from conan_ray.config.settings import Resources
from conan_ray.errors import UserError

BASE_MODEL = 125_000_000


def nodes(*shapes, memory=2**40):
    return [Node(cpus, gpus, memory) for cpus, gpus in shapes]


@pytest.mark.parametrize(
    ("cluster", "wanted", "trials", "expected"),
    [
        (nodes((1, 0)), {}, 20, "1 at a time, on 1 CPU"),
        (nodes((2, 0)), {}, 20, "1 at a time, on 2 CPUs"),
        (nodes((2, 0)), {"workers": 2}, 20, "1 at a time, on 2 DDP workers with 1 CPU each"),
        (nodes((2, 0)), {"concurrent_trials": 2}, 20, "2 at a time, on 1 CPU"),
        (nodes((32, 0)), {}, 20, "8 at a time, on 4 CPUs"),
        (nodes((32, 0)), {}, 2, "2 at a time, on 16 CPUs"),
        (nodes((32, 0), memory=9e9), {}, 20, "2 at a time, on 16 CPUs"),
        (nodes((0, 0), (2, 0), (2, 0)), {}, 20, "2 at a time, on 2 CPUs"),
        (nodes((0, 0), (2, 0), (2, 0)), {"workers": 2}, 20, "1 at a time, on 2 DDP workers with 2 CPUs each"),
        (nodes((2, 0), memory=1e9), {"workers": 2}, 20, "1 at a time, on 2 DDP workers with 1 CPU each"),
        (nodes((8, 4), (8, 4)), {}, 20, "8 at a time, on 1 GPU"),
        (nodes((8, 4)), {"workers": 2}, 20, "2 at a time, on 2 DDP workers with 1 GPU each"),
        (nodes((8, 1)), {"gpus_per_worker": 0.3}, 20, "3 at a time, on 0.3 GPU"),
        (nodes((8, 4)), {"device": "cpu"}, 20, "2 at a time, on 4 CPUs"),
    ],
)
def test_trials_at_once_follow_from_the_cluster(cluster, wanted, trials, expected):
    assert str(place(Resources(**wanted), cluster, trials, BASE_MODEL)) == expected


def test_a_single_run_takes_the_gpus_that_its_batch_can_use():
    assert [place(Resources(), nodes((8, 4)), 1, BASE_MODEL, useful).workers for useful in (1, 3, 9)] == [
        1,
        3,
        4,
    ]


@pytest.mark.parametrize(
    ("cluster", "wanted", "message"),
    [
        (nodes((0, 0)), {}, "no CPU"),
        (nodes((2, 0)), {"workers": 3}, "room for 2"),
        (nodes((2, 0), (2, 0)), {"cpus_per_worker": 3}, "room for 0"),
        (nodes((2, 0)), {"device": "cuda"}, "no GPU"),
        (nodes((16, 1)), {"workers": 2}, "room for 1"),
    ],
)
def test_what_cannot_fit_is_refused(cluster, wanted, message):
    with pytest.raises(UserError, match=message):
        place(Resources(**wanted), cluster, 5, BASE_MODEL)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=4), st.integers(1, 6), st.none() | st.integers(1, 9))
def test_cpu_workers_are_placed_exactly_where_there_are_enough_cpus(cpus, workers, at_once):
    wanted, cluster = (
        Resources(workers=workers, concurrent_trials=at_once),
        nodes(*((count, 0) for count in cpus)),
    )
    if sum(cpus) < workers:
        with pytest.raises(UserError):
            place(wanted, cluster, 10, BASE_MODEL)
    else:
        plan = place(wanted, cluster, 10, BASE_MODEL)
        assert workers <= plan.concurrent_trials * workers <= sum(count // plan.cpus_per_worker for count in cpus)
