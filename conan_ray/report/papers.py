"""The papers' test figures, to stand beside a result on the same benchmark."""

from typing import NamedTuple


class Published(NamedTuple):
    system: str
    auc: float | None
    f1: float


def _conan(base: tuple[float, float], large: tuple[float, float]) -> list[Published]:
    return [
        Published("CONAN paper: n=5, k=2 on roberta-base", *base),
        Published("CONAN paper: n=5, k=2 on roberta-large", *large),
    ]


def _pi2nli(fine_tuned: float, baseline: float) -> list[Published]:
    return [
        Published("PI2NLI paper: roberta-large with NLI training, mean of 5 seeds", None, fine_tuned),
        Published("PI2NLI paper: its one-direction baseline on that model", None, baseline),
    ]


# CONAN's tables 2 and 3, and PI2NLI's table 2.
PUBLISHED = {
    "sherliic": _conan((0.732, 0.738), (0.759, 0.739)),
    "levy_holt": _conan((0.776, 0.728), (0.859, 0.799)),
    "pit": _pi2nli(0.8364, 0.7964),
    "qqp": _pi2nli(0.9227, 0.9162),
    "mrpc": _pi2nli(0.9238, 0.9148),
    "paws_qqp": _pi2nli(0.8867, 0.9006),
    "paws_wiki": _pi2nli(0.9387, 0.9389),
    "parade": _pi2nli(0.7504, 0.7465),
}
