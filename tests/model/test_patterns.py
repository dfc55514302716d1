import pickle

import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conan_ray.config.templates import text_templates
from conan_ray.errors import UserError
from conan_ray.model.patterns import Template, TokenSequence
from conan_ray.model.tokens import Slot
from tests.tiny import ALL_SLOTS, make_classifier, make_config

PREMISE, HYPOTHESIS = "Ann runs the firm", "Ann leads the firm"


def filled(classifier):
    pair = pa.table({"premise": [PREMISE], "hypothesis": [HYPOTHESIS]})
    (row,) = classifier.sentences.tokenise(pair, ALL_SLOTS, 256).to_pylist()
    return [template.fill(row, classifier.spec.max_length) for template in classifier.templates]


@pytest.mark.parametrize(
    ("kind", "k", "second_pattern"),
    [
        ("alpha", 1, "<s>Ann runs the firm[1] Ann leads the firm</s>"),
        ("alpha", 2, "<s>Ann runs the firm[2][3] Ann leads the firm</s>"),
        ("beta", 2, "<s>Ann runs the firm[2][3] Ann leads the firm</s>"),
        ("alpha", 3, "<s>[3] Ann runs the firm[4] Ann leads the firm[5]</s>"),
        ("alpha", 5, "<s>[5] Ann runs the firm[6][7][8] Ann leads the firm[9]</s>"),
        ("beta", 4, "<s>Ann runs the firm[4][5][6][7] Ann leads the firm</s>"),
    ],
)
def test_continuous_patterns_follow_the_papers_equations(tiny_model, kind, k, second_pattern):
    classifier = make_classifier(make_config(tiny_model(), pattern__type=kind, pattern__k=k, pattern__n=2))
    first = classifier.spec.first_pattern_token
    spelt = (f"[{i - first}]" if i >= first else classifier.tokenizer.decode(i) for i in filled(classifier)[1].ids)
    assert "".join(spelt) == second_pattern


@pytest.mark.parametrize("architecture", ["roberta", "bert", "xlm-roberta", "deberta-v2", "xlnet"])
def test_without_learned_tokens_a_sequence_is_what_the_tokenizer_gives(tiny_model, architecture):
    classifier = make_classifier(make_config(tiny_model(architecture), pattern__type="none"))
    expected = classifier.tokenizer(PREMISE, HYPOTHESIS, return_token_type_ids=True)
    assert filled(classifier) == [TokenSequence(tuple(expected["input_ids"]), tuple(expected["token_type_ids"]))]

    classifier = make_classifier(make_config(tiny_model(architecture), pattern__type="text"))
    templates, antipatterns = text_templates(classifier.spec.pattern)
    texts = [template.format(premise=PREMISE, hypothesis=HYPOTHESIS) for template in templates + antipatterns]
    assert [list(sequence.ids) for sequence in filled(classifier)] == classifier.tokenizer(texts)["input_ids"]


@pytest.mark.parametrize("architecture", ["roberta", "bert", "xlm-roberta", "deberta-v2", "xlnet"])
def test_text_that_spells_a_special_token_stays_text(tiny_model, architecture):
    classifier = make_classifier(make_config(tiny_model(architecture)))
    tokenizer = classifier.tokenizer
    text = f"a {tokenizer.sep_token} b{tokenizer.pad_token} {tokenizer.mask_token} <C 0>"
    (ids,) = pickle.loads(pickle.dumps(classifier.sentences)).encode([text])
    assert not set(ids) & (set(tokenizer.all_special_ids) - {tokenizer.unk_token_id})
    assert max(ids) < classifier.spec.first_pattern_token
    assert tokenizer.decode(ids).replace(" ", "").lower() == text.replace(" ", "").lower()


def test_pattern_tokens_start_as_independent_normals(tiny_model):
    classifier = make_classifier(make_config(tiny_model(), pattern__n=25, pattern__k=4))
    rows = classifier.network.model.get_input_embeddings().weight[classifier.spec.first_pattern_token :].detach()
    assert len(rows) == 100
    assert rows.std(dim=0).mean() == pytest.approx(0.1, rel=0.1)
    assert (torch.corrcoef(rows) - torch.eye(100)).abs().mean() < 0.2


@given(st.integers(0, 40), st.integers(0, 40), st.integers(6, 60))
def test_cutting_shortens_the_longer_sentence_and_never_the_pattern(first, second, max_length):
    slots = Slot("premise", False), Slot("hypothesis", False)
    template = Template((([-1], 0), (slots[0], 0), ([-2, -3], 0), (slots[1], 0), ([-4], 0)))
    row = {slots[0].name: [1] * first, slots[1].name: [2] * second}
    ids = template.fill(row, max_length).ids
    assert [token for token in ids if token < 0] == [-1, -2, -3, -4]
    assert min(first + second + 4, max_length - 1) <= len(ids) <= max_length
    assert ids.count(1) >= min(first, ids.count(2))
    assert sorted(template.swapped().fill(row, max_length).ids) == sorted(ids)


def test_a_pattern_must_leave_room_for_the_sentences(tiny_model):
    assert len(filled(make_classifier(make_config(tiny_model(), pattern__k=10, max_length=14)))[0].ids) == 14
    with pytest.raises(UserError, match="max_length of at least 14"):
        make_classifier(make_config(tiny_model(), pattern__k=10, max_length=13))
