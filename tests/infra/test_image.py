import re
import shlex

import pytest

from conan_ray.cluster.environment import NO_TELEMETRY


@pytest.fixture(scope="module")
def arguments_of(infra):
    lines = (infra / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return lambda word: [shlex.split(line)[1:] for line in lines if line.startswith(f"{word} ")]


def test_the_build_context_is_exactly_what_the_image_copies(infra, arguments_of):
    rules = re.findall(r"^[^#\n].*", (infra.parent / ".dockerignore").read_text(), re.MULTILINE)
    copied = {source for *sources, _ in arguments_of("COPY") for source in sources}
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert [source for source in copied if not (infra.parent / source).exists()] == []


def test_the_image_has_no_telemetry_and_no_root(arguments_of):
    variables = dict(pair.split("=") for pairs in arguments_of("ENV") for pair in pairs)
    assert variables.items() >= NO_TELEMETRY.items()
    assert arguments_of("USER")[-1] == ["1000:1000"]
