import importlib.util
import re
import shlex

import pandas as pd
import pytest
import tomlkit

from tests.helpers import runs
from tests.helpers.mock_downloads import adni_from_images


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("deepbet"), reason="needs the preprocess extra")
def test_the_tutorials_commands_go_from_a_download_to_a_report(shared, tmp_path):
    heads = sorted((shared / "data/heads").glob("*_T1w.nii.gz"))
    people = [("ADNI1", "AD"), ("ADNI1", "AD"), ("ADNI1", "CN"), ("ADNI1", "CN"), ("ADNI2", "CN")]
    adni_from_images(
        tmp_path / "download", [(head, *person) for head, person in zip(heads, people, strict=True)]
    )
    blocks = re.findall(r"```sh\n(.*?)```", (runs.ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        done = runs.cli(*shlex.split(line)[1:], cwd=tmp_path)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        if line.startswith("ad2a init"):  # the reader's edit
            keys = tomlkit.parse((tmp_path / "study.toml").read_text())
            keys["seeds"], keys["search"]["trials"], keys["train"] = (
                [0],
                2,
                {"epochs": 2, "pretrain_epochs": 1},
            )
            keys["fewest_people"] = 2  # there are five heads
            (tmp_path / "study.toml").write_text(tomlkit.dumps(keys))
    assert (tmp_path / "runs/ablation/report.html").exists()
    assert len(pd.read_csv(tmp_path / "runs/ablation/summary.csv")) == 6
    assert (
        pd.read_csv(tmp_path / "scores.csv")["p_AD"].between(0, 1).sum()
        == len(list(tmp_path.glob("maps/*")))
        == 5
    )
