"""The papers' tables: each row's test figures in percent, and the settings that repeat it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Row:
    name: str
    table: str
    data: str
    model: str
    system: str
    published: dict[str, float]
    file: str | None = None  # of tune_spaces/papers. None: the row cannot be repeated.
    changes: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    trained_as: str | None = None  # in a transfer, the row whose model is tested on `data`


TITLES = {
    "conan-sherliic": "CONAN, table 2: SherLIiC test",
    "conan-levy_holt": "CONAN, table 3: Levy/Holt test",
    "conan-transfer": "CONAN, table 4: transfer, at threshold 0",
    "grid-sherliic": "CONAN, figure 1: AUC on SherLIiC dev by n and k",
    "grid-levy_holt": "CONAN, figure 2: AUC on Levy/Holt dev by n and k",
    "pi2nli": "PI2NLI, table 2 and figure 2: test",
}

# AUC, precision, recall and F1
_CONAN = {
    ("sherliic", "base"): {
        "manpat": (69.2, 62.0, 81.2, 70.3),
        "autpat": (73.1, 63.0, 77.4, 69.4),
        "n5k2": (73.2, 65.8, 84.1, 73.8),
        "n50k1": (74.0, 70.1, 78.0, 73.8),
        "n1k7_alpha": (66.9, 68.7, 68.4, 68.5),
        "n1k7_beta": (66.9, 68.7, 68.4, 68.5),
    },
    ("sherliic", "large"): {
        "nli": (68.3, 60.5, 85.5, 70.9),
        "manpat_anti": (74.4, 66.0, 80.8, 72.6),
        "n5k2": (75.9, 67.9, 81.1, 73.9),
        "n50k1": (73.9, 64.8, 81.5, 72.2),
        "n1k7_alpha": (62.6, 63.1, 76.4, 69.1),
        "n1k7_beta": (68.6, 60.8, 86.0, 71.2),
    },
    ("levy_holt", "base"): {
        "nli": (72.6, 68.7, 75.3, 71.9),
        "manpat_anti": (76.9, 78.7, 66.4, 72.0),
        "n5k2": (77.6, 79.1, 67.5, 72.8),
        "n5k1": (74.9, 67.1, 77.5, 71.9),
        "n5k3_alpha": (73.6, 75.0, 66.7, 70.6),
        "n5k3_beta": (76.4, 76.6, 69.2, 72.7),
    },
    ("levy_holt", "large"): {
        "manpat_anti": (83.9, 84.8, 70.1, 76.7),
        "manpat": (77.8, 67.9, 81.5, 74.1),
        "n5k2": (85.9, 81.7, 78.1, 79.9),
        "n5k1": (85.2, 77.2, 80.3, 78.7),
        "n5k3_alpha": (84.4, 82.2, 74.9, 78.4),
        "n5k3_beta": (85.3, 78.8, 77.3, 78.0),
    },
}
_TRANSFERS_FROM = {
    ("sherliic", "base"): (54.3, 38.2, 89.8, 53.5),
    ("sherliic", "large"): (61.5, 34.5, 96.3, 50.8),
    ("levy_holt", "base"): (64.9, 63.4, 68.9, 66.1),
    ("levy_holt", "large"): (70.1, 69.0, 69.5, 69.2),
}
_CONAN_METRICS = ("auc", "precision", "recall", "f1")


def _continuous(n: int, k: int, kind: str = "alpha") -> tuple[str, dict[str, Any], str]:
    return f"CONAN{f' {kind}' * (k > 2)} n={n}, k={k}", {"pattern.type": kind, "pattern.n": n, "pattern.k": k}, ""


_BORROWED = "The paper took this row from earlier work; ours has CONAN's rates"
_OUR_TEMPLATES = f"{_BORROWED} and this project's templates."
_SYSTEMS: dict[str, tuple[str, dict[str, Any], str]] = {
    "nli": ("No pattern", {"pattern.type": "none"}, f"{_BORROWED}."),
    "manpat": ("MANPAT", {"pattern.type": "text", "pattern.antipatterns": []}, _OUR_TEMPLATES),
    "manpat_anti": ("MANPAT with antipatterns", {"pattern.type": "text"}, _OUR_TEMPLATES),
    "autpat": ("AUTPAT n=15", {}, "Needs the authors' ranked patterns: see pattern.file."),
    "n5k2": _continuous(5, 2),
    "n5k1": _continuous(5, 1),
    "n50k1": _continuous(50, 1),
    **{f"n{n}k{k}_{kind}": _continuous(n, k, kind) for n, k in ((1, 7), (5, 3)) for kind in ("alpha", "beta")},
}

_PARAPHRASE_DATA = ("pit", "qqp", "mrpc", "paws_qqp", "paws_wiki", "parade")
_BACKBONES = {
    "roberta": "FacebookAI/roberta-large",
    "xlnet": "xlnet/xlnet-large-cased",
    "roberta_nli": "ynie/roberta-large-snli_mnli_fever_anli_R1_R2_R3-nli",
    "xlnet_nli": "ynie/xlnet-large-cased-snli_mnli_fever_anli_R1_R2_R3-nli",
}
# Per benchmark the F1, and where there is training its deviation over five seeds
_PI2NLI: dict[tuple[str, str], list[tuple[float, ...]]] = {
    ("roberta", "pi"): [(81.20, 0.89), (91.66, 0.22), (91.17, 0.15), (88.92, 1.09), (94.05, 0.22), (71.10, 7.18)],
    ("xlnet", "pi"): [(56.39, 32.39), (73.19, 40.92), (87.51, 4.36), (89.83, 1.24), (74.91, 41.88), (59.02, 32.82)],
    ("roberta_nli", "pi"): [(79.64, 1.72), (91.62, 0.28), (91.48, 0.68), (90.06, 1.81), (93.89, 0.22), (74.65, 0.64)],
    ("roberta_nli", "pi2nli_zero_shot"): [(10.70,), (53.03,), (35.92,), (61.36,), (71.40,), (27.00,)],
    ("roberta_nli", "pi2nli"): [
        (83.64, 1.44),
        (92.27, 0.14),
        (92.38, 0.30),
        (88.67, 1.84),
        (93.87, 0.18),
        (75.04, 0.85),
    ],
    ("xlnet_nli", "pi"): [(78.80, 0.82), (91.27, 0.30), (91.00, 0.63), (89.68, 0.38), (93.66, 0.24), (73.97, 0.21)],
    ("xlnet_nli", "pi2nli_zero_shot"): [(18.46,), (60.28,), (50.38,), (56.00,), (69.97,), (33.74,)],
    ("xlnet_nli", "pi2nli"): [(82.07, 1.31), (91.95, 0.20), (91.41, 0.40), (87.55, 1.26), (93.90, 0.35), (74.24, 0.75)],
}


def _conan_rows() -> Iterator[Row]:
    for (data, size), systems in _CONAN.items():
        table, model, file = f"conan-{data}", f"FacebookAI/roberta-{size}", f"conan_{data}_{size}.yaml"
        for key, figures in systems.items():
            system, changes, note = _SYSTEMS[key]
            published = dict(zip(_CONAN_METRICS, figures, strict=True))
            row = Row(f"{table}-{size}-{key}", table, data, model, system, published, file, changes, note)
            yield row if changes else replace(row, file=None)


def _transfer_rows() -> Iterator[Row]:
    for (source, size), figures in _TRANSFERS_FROM.items():
        yield Row(
            name=f"transfer-{source}-{size}",
            table="conan-transfer",
            data="sherliic" if source == "levy_holt" else "levy_holt",
            model=f"FacebookAI/roberta-{size}",
            system=f"CONAN n=5, k=2, trained on {source}",
            published=dict(zip(_CONAN_METRICS, figures, strict=True)),
            trained_as=f"conan-{source}-{size}-n5k2",
        )


def _grid_rows() -> Iterator[Row]:
    note = "The paper shows these as colours, and finds that few patterns, short ones, or both do best."
    for data in ("sherliic", "levy_holt"):
        name = f"grid-{data}"
        yield Row(name, name, data, "FacebookAI/roberta-base", "CONAN", {}, f"conan_{data}_base.yaml", note=note)


def _pi2nli_rows() -> Iterator[Row]:
    for (backbone, system), results in _PI2NLI.items():
        for data, figures in zip(_PARAPHRASE_DATA, results, strict=True):
            changes: dict[str, Any] = {"train.evals_per_epoch": 2} if data == "qqp" else {}
            if system == "pi2nli_zero_shot":  # whatever is set for the other rows
                changes = {"train.epochs": 0, "seeds": [0]}
            published = dict(zip(("f1", "f1_deviation"), figures, strict=False))
            name = f"{system}-{data}-{backbone}"
            yield Row(name, "pi2nli", data, _BACKBONES[backbone], system, published, f"{system}.yaml", changes)


ROWS = {row.name: row for row in (*_conan_rows(), *_transfer_rows(), *_pi2nli_rows(), *_grid_rows())}


class Published(NamedTuple):
    system: str
    auc: float | None
    f1: float


def headline_figures(data: str) -> list[Published]:
    """To stand beside a result on this benchmark, as shares."""
    systems = {
        f"conan-{data}-base-n5k2": "CONAN paper: n=5, k=2 on roberta-base",
        f"conan-{data}-large-n5k2": "CONAN paper: n=5, k=2 on roberta-large",
        f"pi2nli-{data}-roberta_nli": "PI2NLI paper: roberta-large with NLI training, mean of 5 seeds",
        f"pi-{data}-roberta_nli": "PI2NLI paper: its one-direction baseline on that model",
    }
    found = {system: ROWS[name].published for name, system in systems.items() if name in ROWS}
    return [Published(system, of["auc"] / 100 if "auc" in of else None, of["f1"] / 100) for system, of in found.items()]
