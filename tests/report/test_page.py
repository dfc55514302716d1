import json
import os
import shutil
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conan_ray.report.heatmap import heat_maps
from conan_ray.report.page import confident_errors, render
from tests.processes import ROOT, Command

STORED = ROOT / "tests/stored/format_1/run"
MARKUP = '</td></script><img src=x onerror="alert(1)"> $\\frac{ {{ 7*7 }} &amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


@pytest.fixture
def summary():
    return json.loads((STORED / "summary.json").read_text())


@pytest.fixture
def scores():
    return {split: pq.read_table(STORED / "scores" / f"{split}.parquet") for split in ("dev", "test")}


def with_trials(summary, *trials):
    """Each of (status, type, n, k, score)."""
    names, template = ("pattern.type", "pattern.n", "pattern.k"), summary["trials"][0]
    summary["space"] = dict(zip(names, (["alpha", "beta"], [1, 10], {"low": 2, "high": 3}), strict=True))
    summary["trials"] = [
        template
        | {"id": number, "status": status, "params": dict(zip(names, point, strict=True))}
        | {"dev": score and template["dev"] | {summary["metric"]: score}}
        for number, (status, *point, score) in enumerate(trials)
    ]
    return summary


def test_users_text_stays_text_and_the_page_loads_nothing(summary, scores):
    clean = Page(render("run", summary, scores))
    summary["data"]["notes"].append(MARKUP)
    summary["settings"]["model"] = summary["best"]["config"]["model"] = summary["trials"][0]["reason"] = MARKUP
    summary["best"]["neighbours"][0]["nearest"][0][0] = MARKUP
    wrong = {"id": [0, 1], "premise": [MARKUP] * 2, "hypothesis": [MARKUP] * 2, "label": [0, 1], "score": [1.0, -1.0]}
    page = Page(render(MARKUP, summary, scores | {"dev": pa.table(wrong)}))
    assert page.text.count(MARKUP) == 11
    for kind in ("img", "script"):
        assert sum(tag == kind for tag, _ in page.tags) == sum(tag == kind for tag, _ in clean.tags)
    links = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]
    assert {link.partition(";")[0] for link in links} == {"data:image/svg+xml"}


def test_the_papers_figures_stand_beside_a_benchmark_alone(summary, scores):
    summary["data"]["name"] = "levy_holt"
    assert "CONAN paper: n=5" not in render("run", summary, scores)
    summary["data"]["is_benchmark"] = True
    assert "on roberta-base72.8" in Page(render("run", summary, scores)).text


def test_a_search_with_no_winner_says_why(summary):
    summary = with_trials(summary, ("failed", "alpha", 1, 2, None)) | {"best": None}
    summary["trials"][0]["reason"] = "it diverged"
    assert "it diverged" in render("run", summary, {})


def test_the_heat_map_tells_completed_pruned_failed_and_untried_apart(summary):
    trials = [("completed", "alpha", 1, 2, 0.7), ("pruned", "beta", 1, 2, 0.9), ("completed", "beta", 1, 2, 0.6)]
    trials += [("pruned", "beta", 10, 3, 0.4), ("failed", "alpha", 1, 3, None)]
    alpha, beta = (
        [[cell[:2] for cell in row] for row in one.rows.values()] for one in heat_maps(with_trials(summary, *trials))
    )
    assert alpha == [[("completed", 0.7), ("failed", None)], [("untried", None), ("untried", None)]]
    assert beta == [[("completed", 0.7), ("untried", None)], [("untried", None), ("pruned", 0.4)]]


def test_errors_come_most_confident_first():
    pairs = pa.table({"id": range(6), "label": [0, 0, 0, 1, 1, 1], "score": [0.5, 0.9, 0.1, 0.2, -0.8, 0.9]})
    assert [[pair["id"] for pair in kind] for kind in confident_errors(pairs, 0.2).values()] == [[1, 0], [4, 3]]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_sorts_the_trials_under_the_pages_own_policy(summary, scores, tmp_path):
    trials = [("completed", "alpha", 10, 2, 0.7), ("failed", "alpha", 1, 3, None), ("completed", "beta", 1, 2, 0.9)]
    (tmp_path / "report.html").write_text(render("run", with_trials(summary, *trials), scores))
    (tmp_path / "user.html").write_text(
        """<iframe src="report.html" onload="
        const table = this.contentDocument.getElementById('trials'), orders = [];
        for (const column of [6, 6, 4]) {
            table.tHead.rows[0].cells[column].firstChild.click();
            orders.push([...table.tBodies[0].rows].map(row => row.cells[0].textContent).join(''));
        }
        document.title = orders.join()"></iframe>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    options = [*(f"--{flag}" for flag in flags.split()), offline, f"--user-data-dir={tmp_path / 'profile'}"]
    assert "<title>201,021,021</title>" in Command("chromium", *options, tmp_path / "user.html").finish().stdout


def test_the_directional_subset_has_its_own_table_and_verdict(summary, scores):
    assessments = summary["best"]["assessments"]
    assessments["test_dir"] = assessments["test"] | {"judged_by": "auc_norm"}
    text = Page(render("run", summary, scores)).text.partition("The directional subset")[2]
    assert "controls on auc_norm" in text
    assert f"{100 * assessments['test']['metrics']['auc_norm']:.1f}" in text
