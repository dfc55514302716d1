import random
import sys
import time

import pytest

from conan_ray.errors import UserError
from conan_ray.storage.places import Place, StorageError
from conan_ray.storage.runs import RunFolder
from tests.processes import Command

WRITER = """
import itertools, sys
from conan_ray.storage.places import Place
place = Place.at(sys.argv[1])
for version in itertools.count():
    content = b"%09d" % version * 100_000
    (place / "file").write_bytes(content)
    with (place / "folder").writing("manifest") as folder:
        for name in ("manifest", "weights"):
            (folder / name).write_bytes(content)
    print(version, flush=True)
"""


def assert_kills_leave_whole_versions(place, kills):
    draw = random.Random(0)
    for _ in range(kills):
        writer = Command(sys.executable, "-c", WRITER, place)
        writer.wait_until(lambda writer=writer: writer.stdout)
        time.sleep(draw.random() / 20)
        writer.kill()
        content = (place / "file").read_bytes()
        assert content == content[:9] * 100_000
        if (manifest := place / "folder" / "manifest").exists():
            content = manifest.read_bytes()
            assert (place / "folder" / "weights").read_bytes() == content == content[:9] * 100_000
    place.remove_drafts()
    assert set(place.names()) <= {"file", "folder"}


def test_a_kill_in_the_middle_of_a_write_leaves_a_whole_version(tmp_path):
    assert_kills_leave_whole_versions(Place.at(tmp_path), kills=8)


def test_a_failed_write_keeps_what_was_there(tmp_path):
    def write(content, error=None):
        with Place.at(tmp_path / "model").writing("manifest") as folder:
            (folder / "manifest").write_text(content)
            if error:
                raise error

    write("old")
    with pytest.raises(StorageError, match=r"cannot write .*model: No space left on device"):
        write("new", OSError(28, "full"))
    assert [(path.parent.name, path.read_text()) for path in tmp_path.glob("*/*")] == [("model", "old")]


def test_a_file_uri_is_a_folder(tmp_path):
    assert Place.at((tmp_path / "a b").as_uri()) == Place.at(tmp_path / "a b")


def claim(run, experiment, defaults=None):
    with run.claimed(experiment, defaults or {}) as held:
        (run.study / "000000.json").write_bytes(b"")
        return held.search_id


def test_a_name_means_one_experiment_also_where_a_release_adds_a_setting(tmp_path):
    run = RunFolder(Place.at(tmp_path))
    assert claim(run, {"lr": 1}) == claim(run, {"lr": 1, "new": 3}, defaults={"new": 3})
    with pytest.raises(UserError, match="lr was 1 and is now 2; new was 3 and is now 4"):
        claim(run, {"lr": 2, "new": 4}, defaults={"new": 3})
    with run.claimed({"lr": 1}, {}), pytest.raises(UserError, match="another job is running"):
        claim(run, {"lr": 1})


@pytest.mark.parametrize("kind", ["run", "summary"])
def test_a_newer_run_is_refused(tmp_path, kind):
    claim(run := RunFolder(Place.at(tmp_path)), {})
    (tmp_path / f"{kind}.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match=f"{kind} format 2, and this release reads up to 1"):
        claim(run, {})


@pytest.mark.parametrize("root", ["s3://bucket", "s3://bucket/a/", "s3://bucket/a%20b"])
def test_a_place_at_a_uri_is_found_again_by_its_name(root):
    place = Place.at(f"{root}?endpoint_override=127.0.0.1:1&region=none") / "my run" / "best"
    for one in (place, place.parent.parent, Place.at(str(place)).parent):
        assert (Place.at(str(one)).path, str(one).partition("?")[2]) == (
            one.path,
            "endpoint_override=127.0.0.1:1&region=none",
        )
