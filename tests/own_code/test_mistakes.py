"""A mistake in a user's code is named by its file and line, before training."""

import pickle
import re

import pytest

from ad2a.errors import InputError
from ad2a.models.architecture import Architecture
from ad2a.preflight import try_out
from ad2a.preflight.rehearse import CASES, FINDINGS
from ad2a.study_file import load_study
from ad2a.training.stage import Adaptation, Files, Loss, Method, Recipe
from search.driver import search
from search.dry_run import dry_run
from tests.helpers import clusters, own, runs

# By name: its part, the file's lines after the imports, the line at fault among them, and the message.
MISTAKES = {
    "absent_import": ("loss", "import not_installed", 1, "No module named 'not_installed'"),
    "exits": ("loss", "raise SystemExit(3)", 1, "SystemExit"),
    "vector": ("loss", "def it(source, target):\n    return source.features.mean(0)", 1, "scalar.*shape"),
    "number": ("loss", "def it(source, target):\n    return 0.5", 1, "scalar tensor.*a float"),
    "labels": ("loss", "def it(source, target):\n    return target.labels.sum()", 2, "target has no labels"),
    "one_argument": ("loss", "def it(source):\n    return source.features.sum()", 1, "argument"),
    "no_forward": ("loss", "class it(nn.Module):\n    pass", 1, "forward"),
    "four_axes": (
        "network",
        "class it(nn.Module):\n    def forward(self, x):\n        return x[:, 0]",
        2,
        r"must return a map.*returned \[1, ",
    ),
    "channels": (
        "network",
        "class it(nn.Module):\n    def forward(self, x):\n        return nn.Conv3d(3, 2, 3)(x)",
        3,
        "to have 3 channels",
    ),
    "library_layers": (
        "network",
        "def it():\n    return nn.Sequential(nn.Conv3d(3, 2, 3))",
        1,
        "to have 3 channels",
    ),
    "needs_option": ("network", "def it(width):\n    return nn.Conv3d(1, width, 3)", 1, "missing.*'width'"),
    "no_module": ("network", "def it():\n    return 3", 1, "must be a torch.nn.Module"),
    "other_name": ("network", "class It(nn.Module):\n    pass", -1, "defines no 'it'. Did you mean 'It'"),
}


@pytest.fixture(scope="module")
def refusal(tiny, tmp_path_factory):
    """One command with every mistake. It cannot start Ray, whose import fails."""
    folder, variants = tmp_path_factory.mktemp("mistakes"), {}
    for name, (part, code, *_) in MISTAKES.items():
        (folder / f"{name}.py").write_text(f"from torch import nn\n\n{code}\n")
        variants[name] = (
            {"network": f"{name}.py:it"} if part == "network" else {"losses": {"g": f"{name}.py:it"}}
        )
    path = runs.study_file(folder, tiny, variant=variants, variants=list(variants), search={"trials": 99})
    (folder / "hidden/ray").mkdir(parents=True)
    (folder / "hidden/ray/__init__.py").write_text("raise SystemExit('Ray was imported')")
    environment = clusters.environment(PYTHONPATH=f"{folder / 'hidden'}:{runs.ROOT}", COLUMNS=1000)
    return folder, runs.cli("search", path, "--out", folder / "run", env=environment)


def test_the_command_exits_with_2_and_writes_no_run(refusal):
    folder, done = refusal
    assert done.returncode == 2 and "Traceback" not in done.stderr and not (folder / "run").exists()


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_with_its_file_and_line(refusal, name):
    (folder, done), (*_, line, message) = refusal, MISTAKES[name]
    assert re.search(rf"{folder}/{name}\.py, line {line + 2}, in {name}: .*{message}", done.stderr), (
        done.stderr
    )


@pytest.mark.parametrize("file", ["mine.py", "parts.py"])
def test_a_syntax_error_is_named_in_any_local_file(tiny, tmp_path, file):
    path = own.study_file(tmp_path, tiny, f"import parts\n{own.MINE}")
    (tmp_path / "parts.py").touch()
    (tmp_path / file).write_text("import torch\n\ndef broken(:\n")
    with pytest.raises(InputError, match=rf"{tmp_path}/{file}, line 3: SyntaxError"):
        dry_run(search(load_study(path)), tmp_path / "run")


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ("__main__:Net", "Put it in a file"),
        ("absent.py:Net", r"absent\.py does not exist"),
        ("absent.nets:Net", "no module 'absent.nets'"),
        ("mine.py", "Your own is 'FILE.py:NAME'"),
    ],
)
def test_code_that_cannot_be_found_is_refused(tiny, tmp_path, network, message):
    path = own.study_file(tmp_path, tiny, variant={"Ours": {"network": network}})
    with pytest.raises(InputError, match=message):
        dry_run(search(load_study(path)), tmp_path / "run")


def test_a_doubtful_loss_gets_a_note_and_one_that_needs_its_whole_batch_is_not_refused(tmp_path, monkeypatch):
    (code := tmp_path / "own").mkdir()
    (code / "mine.py").write_text(
        "def infinite(source, target): return source.features.sum() / 0\n"
        "def detached(source, target): return source.features.sum().detach()\n"
        "def neighbours(source, target): return (source.features @ target.features.T).topk(5).values.mean()\n"
        "def too_many(source, target): return (source.features @ target.features.T).topk(9).values.mean()\n"
    )
    recipe = Recipe(Architecture("ADN", (8, 8, 8), channels=(2,)), batch_size=8, files=Files(code))
    cases = [
        (name, "", Method(recipe, Adaptation((Loss("g", f"mine:{name}", 0.0),))))
        for name in ("infinite", "detached", "neighbours", "too_many")
    ]
    (tmp_path / CASES).write_bytes(pickle.dumps(cases))
    monkeypatch.setattr(try_out, "VOXELS", 1)  # as if the scans were large
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    try_out.main(str(tmp_path))
    found = pickle.loads((tmp_path / FINDINGS).read_bytes())
    assert [(own.fatal, own.place and own.place[1]) for own in found] == [
        (False, 1),
        (False, 2),
        (False, None),
        (True, 4),
    ]
    assert "not finite" in found[0].text and "no gradient" in found[1].text
