"""What each benchmark is: its task, the ways its files are laid out, and where they are published."""

from dataclasses import dataclass, field
from functools import partial

from conan_ray.config.settings import Metric, Task
from conan_ray.data.benchmarks import readers
from conan_ray.data.benchmarks.readers import Reader

GITHUB = "https://raw.githubusercontent.com"

# For each split its reader, and the file to read followed by any others that it needs.
type SplitFiles = dict[str, tuple[Reader, tuple[str, ...]]]


@dataclass(frozen=True)
class Layout:
    """The files of one release."""

    splits: SplitFiles
    signs: tuple[str, ...] = ()  # any of these files tells that the folder holds this release
    note: str | None = None


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str | None = None  # of what is at the address: a file, or an archive that holds it


@dataclass(frozen=True)
class Benchmark:
    name: str
    task: Task
    layouts: tuple[Layout, ...]  # the last is the one that is downloaded, and needs no signs
    downloads: dict[str, Download] = field(default_factory=dict)  # by file name
    advice: str = ""

    @property
    def metric(self) -> Metric:
        return "auc" if self.task == "entailment" else "f1"


def _files(reader: Reader, **files: str) -> SplitFiles:
    return {split: (reader, (file,)) for split, file in files.items()}


def _standard_files(reader: Reader, suffix: str) -> SplitFiles:
    return _files(reader, train=f"train{suffix}", dev=f"dev{suffix}", test=f"test{suffix}")


def _published(folder_url: str, checksums: dict[str, str | None]) -> dict[str, Download]:
    return {path.rpartition("/")[2]: Download(f"{folder_url}/{path}", sha) for path, sha in checksums.items()}


_DIRECTIONAL_TEST = _files(readers.read_levy_holt, test_dir="test_dir_s.txt")
LEVY_HOLT = Benchmark(
    "levy_holt",
    "entailment",
    (
        # Only train.txt is a sign: upstream has a dev.txt and a test.txt too, which are not the paper's.
        Layout(_standard_files(readers.read_levy_holt, ".txt") | _DIRECTIONAL_TEST, signs=("train.txt",)),
        Layout(
            _files(partial(readers.read_levy_holt_share, dev=False), train="dev_s.txt")
            | _files(partial(readers.read_levy_holt_share, dev=True), dev="dev_s.txt")
            | _files(readers.read_levy_holt, test="test_s.txt")
            | _DIRECTIONAL_TEST
        ),
    ),
    _published(
        f"{GITHUB}/mjhosseini/entgraph_eval/e5652b3faab2a41b1abfb4bff441b69e31925756/LevyHoltDS",
        {
            "dev/dev_s.txt": "d8f0d9abe0be13b99d61a2f4ae92e7fec4cccffb3db87ca5ceb340c7abf916dd",
            "test/test_s.txt": "7c32a190468570a3fc4289b65ca9ccb581611b779316ca9168dde1e8fa13469d",
            "test_dir/test_dir_s.txt": "216161651ced8003a81eb37f769964384bba2d34226d86c0d1e4ad67356cf3e3",
        },
    ),
)

SHERLIIC = Benchmark(
    "sherliic",
    "entailment",
    (
        Layout(_standard_files(readers.read_sherliic, ".csv"), signs=("train.csv",)),
        Layout(
            _files(readers.read_sherliic, train="dev.csv", test="test.csv"),
            signs=("dev.csv", "test.csv"),
            note="SherLIiC's 2019 release has no train.csv, so train and dev both come from dev.csv.",
        ),
        Layout(
            _standard_files(readers.read_sherliic_conversion, ".txt"),
            note="This SherLIiC is Li et al.'s lossy conversion, which lost the ends of sentences (9% of "
            "test rows): scores on it are not comparable with the paper's.",
        ),
    ),
    _published(
        f"{GITHUB}/Teddy-Li/LM-DirctionalInference/d60a0f67579ddf3095f8d4e9aa10bd15c0cd4a2b"
        "/datasets/data_en_sherliic/orig",
        {
            "train.txt": "1c89c5d96538d3e16dfbf1067ca2a8f845c4b6380c56543237a81c7a1cf91648",
            "dev.txt": "e89af1dba4d7e41e5c12df9d56f7620ac22c25ce50733e4fdd70879aca1316b6",
            "test.txt": "b7d2404607157f6c6ab5c354f7f35a0f160cf92ee212dda7d291e1ea0cad0ced",
        },
    ),
    advice="Prefer the paper's train.csv, dev.csv and test.csv (cistern.cis.lmu.de/lm-lexical-inference).",
)

_MRPC_TRAIN = ("msr_paraphrase_train.txt", "dev_ids.tsv")
_MRPC_TEST = _files(readers.read_with_header, test="msr_paraphrase_test.txt")  # GLUE's has no labels
MRPC = Benchmark(
    "mrpc",
    "paraphrase",
    (
        Layout(
            _files(readers.read_with_header, train="train.tsv", dev="dev.tsv") | _MRPC_TEST,
            signs=("train.tsv", "dev.tsv"),
        ),
        Layout(
            {
                "train": (partial(readers.read_mrpc_share, dev=False), _MRPC_TRAIN),
                "dev": (partial(readers.read_mrpc_share, dev=True), _MRPC_TRAIN),
                **_MRPC_TEST,
            }
        ),
    ),
    _published(
        "https://dl.fbaipublicfiles.com/senteval/senteval_data",
        {
            "msr_paraphrase_train.txt": "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89",
            "msr_paraphrase_test.txt": "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784",
        },
    )
    | {
        "dev_ids.tsv": Download(
            "https://dl.fbaipublicfiles.com/glue/data/mrpc_dev_ids.tsv",
            "971d7767d81b997fd9060ade0ec23c4fc31cbb226a55d1bd4a1bac474eb81dc7",
        )
    },
)

_PARADE_FILES = {"train": "PARADE_train.txt", "dev": "PARADE_validation.txt", "test": "PARADE_test.txt"}
PARADE = Benchmark(
    "parade",
    "paraphrase",
    (Layout(_files(readers.read_with_header, **_PARADE_FILES)),),
    _published(
        f"{GITHUB}/heyunh2015/PARADE_dataset/ee0daf026a79f3285c27be8f933393fdadbf3533",
        {
            "PARADE_train.txt": "c763561a7e6e2ec2b127b023ff9e4e0134dcdd3320f77da14dad426308cc5ddb",
            "PARADE_validation.txt": "7bbe251519a256c30e2bab86b90adeee2e3dc0254e99b0df95f679f8b2bb6a49",
            "PARADE_test.txt": "d443bfb378dc4ac81d1333657a49ce1d4256e8f477b662ff55323b45b6f73250",
        },
    ),
)

PIT = Benchmark(
    "pit",
    "paraphrase",
    (
        Layout(
            _standard_files(readers.read_pit, ".data"),
            note="PIT's debatable pairs (two votes of five, or grade 3) count as having no label.",
        ),
    ),
    dict.fromkeys(
        ("train.data", "dev.data", "test.data"),
        Download(f"{GITHUB}/cocoxu/SemEval-PIT2015/HEAD/data/SemEval-PIT2015-github.zip"),
    ),
)

PAWS_WIKI = Benchmark(
    "paws_wiki",
    "paraphrase",
    (Layout(_standard_files(readers.read_with_header, ".tsv")),),
    dict.fromkeys(
        ("train.tsv", "dev.tsv", "test.tsv"),
        Download(
            "https://storage.googleapis.com/paws/english/paws_wiki_labeled_final.tar.gz",
            "1aad6cbb8a90b15563a0c154752c2b2c8e3bc5bdaa125172214d598bc76bc9fd",
        ),
    ),
)

PAWS_QQP = Benchmark(
    "paws_qqp",
    "paraphrase",
    (Layout(_files(readers.read_paws_qqp, train="train.tsv", test="dev_and_test.tsv")),),
    advice=readers.PAWS_QQP_STEP,
)

QQP = Benchmark(
    "qqp",
    "paraphrase",
    (
        Layout(_files(readers.read_qqp, train="train.csv"), signs=("train.csv",)),
        Layout(
            _files(readers.read_qqp, train="quora_duplicate_questions.tsv"),
            signs=("quora_duplicate_questions.tsv",),
        ),
        Layout(_standard_files(readers.read_qqp, ".tsv")),
    ),
    _published(
        f"{GITHUB}/galsang/BIMPM-pytorch/3e2a8e16fbb483d309c9d9a089a88b7381e6ed00/.data/quora",
        {
            "train.tsv": None,
            "dev.tsv": "2b57102923c55472fbb947353f1b00fae6daf35ca83e98bc9178727075efcdb5",
            "test.tsv": None,
        },
    ),
    advice="GLUE's files (dl.fbaipublicfiles.com/glue/data/QQP-clean.zip) are read too, with other splits.",
)

BENCHMARKS = {one.name: one for one in (LEVY_HOLT, SHERLIIC, MRPC, PARADE, PIT, PAWS_WIKI, PAWS_QQP, QQP)}
