"""`import oasis`, on mock downloads of invented people."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from ad2a.cohort.loading import load_cohort
from ad2a.data.importers import Options, import_download
from ad2a.errors import InputError
from ad2a.study_file import load_study
from ad2a.study_template import write_study

FIRST = "ID,M/F,Hand,Age,Educ,SES,MMSE,CDR,eTIV,nWBV,ASF,Delay"
SECOND = "Subject ID,MRI ID,Group,Visit,MR Delay,M/F,Hand,Age,EDUC,SES,MMSE,CDR,eTIV,nWBV,ASF"
RATINGS = ["0"] * 12 + ["0.5"] * 6 + ["1"] * 4 + ["2", "N/A"]


def pair(path, seed=0, kind=nib.AnalyzeImage):
    """Big-endian, and with a fourth axis of length one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    voxels = np.pad(np.random.default_rng(seed).integers(200, 900, (14, 16, 14)), 2)[..., None]
    header = kind.header_class(endianness=">")
    header.set_data_dtype(np.int16)
    nib.save(kind(voxels.astype(np.int16), np.eye(4), header), path)


@pytest.fixture
def first(tmp_path):
    rows = [FIRST]
    for number, rating in enumerate(RATINGS, 1):
        name = f"OAS1_{number:04}_MR1"
        session, stem = (
            tmp_path / f"disc{1 + number % 2}" / name,
            f"{name}_mpr_n{3 + number % 2}_anon_111_t88",
        )
        pair(session / f"PROCESSED/MPRAGE/T88_111/{stem}_masked_gfc.img", number)
        for other in (
            f"PROCESSED/MPRAGE/T88_111/{stem}_gfc",
            f"FSL_SEG/{stem}_masked_gfc_fseg",
            f"RAW/{name}_mpr-1_anon",
        ):
            (session / other).parent.mkdir(exist_ok=True)
            (session / f"{other}.img").touch()
        rows.append(
            f"{name},{'FM'[number % 2]},R,{40 if number == 1 else 70},2,3,28,{rating},1400,0.7,1.2,N/A"
        )
    (tmp_path / "disc1/OAS1_0099_MR1/RAW").mkdir(parents=True)
    (tmp_path / "oasis_cross-sectional.csv").write_text("\n".join(rows))
    return tmp_path


def test_oasis_1_is_ready_for_a_study(first):
    for _ in range(2):  # the second time, the first one's files lie beside the table
        done = import_download("oasis", first, first / "oasis.csv")
    assert done.manifest["label"].value_counts().to_dict() == {
        "CDR 0": 12,
        "CDR 0.5": 6,
        "CDR 1": 4,
        "CDR 2": 1,
    }
    assert done.manifest["path"].str.endswith("masked_gfc.img").all() and "education" not in done.manifest
    assert [reason.partition(":")[0] for reason in done.left_out["reason"].sort_values()] == [
        "no diagnosis at this visit",
        "no image",
    ]
    (note,) = done.notes
    assert note.startswith("Nobody under 70 has dementia, and 1 with CDR 0") and "ad2a init" in str(done)
    study = load_study(write_study(done.out, first / "study.toml"))
    assert (study.tasks, study.transfers) == (("CDR 0.5 + CDR 1 + CDR 2 vs CDR 0",), ("pooled",))
    assert len(load_cohort(study, first).store.digests) == 23


def test_oasis_2_has_a_rating_for_each_visit(tmp_path):
    visits = [(1, 1, 0, 0), (1, 3, 731, 0.5), (2, 1, 0, 1)]
    rows = [
        [
            f"OAS2_000{n}",
            f"OAS2_000{n}_MR{visit}",
            "Converted",
            visit,
            days,
            "F",
            "R",
            80,
            14,
            None,
            27,
            rating,
            1400,
            0.7,
            1.2,
        ]
        for n, visit, days, rating in visits
    ]
    pd.DataFrame(rows, columns=SECOND.split(",")).to_excel(
        tmp_path / "oasis_longitudinal_demographics-8d.xlsx", index=False
    )
    for row in rows:
        for run in (1, 2):
            pair(tmp_path / f"OAS2_RAW_PART1/{row[1]}/RAW/mpr-{run}.nifti.img", kind=nib.Nifti1Pair)
    (tmp_path / "OAS2_RAW_PART1/OAS2_0002_MR1/RAW/mpr-1.nifti.hdr").unlink()
    done = import_download("oasis", str(tmp_path), str(tmp_path / "out.csv"))
    table = done.manifest
    assert table[["subject", "visit", "label", "education"]].to_numpy().tolist() == [
        ["OAS2_0001", "MR1", "CDR 0", "14"],
        ["OAS2_0001", "MR3", "CDR 0.5", "14"],
        ["OAS2_0002", "MR1", "CDR 1", "14"],
    ]
    assert [path[-15:-10] for path in table["path"]] == ["mpr-1", "mpr-1", "mpr-2"]
    assert "ad2a preprocess" in str(done)
    assert (
        len(import_download("oasis", tmp_path, tmp_path / "out.csv", Options(visits="baseline")).manifest)
        == 2
    )


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("oasis_cross-sectional.csv", f"{FIRST}\nOAS1_0001_MR1,F,R,70,2,3,28,5,1,1,1,", "row 2: CDR is 5"),
        ("oasis_second.csv", f"{FIRST}\nOAS1_0001_MR1,F,R,70,2,3,28,1,1,1,1,", "CDR 1 here, and 0 before"),
        ("oasis_cross-sectional.csv", f"{SECOND}\n{'1,' * 14}1", "no table of ratings"),
        ("OAS2_0001_MR1/file", "", "Import each by itself"),
    ],
)
def test_a_faulty_download_is_refused(first, file, text, message):
    (first / file).parent.mkdir(exist_ok=True)
    (first / file).write_text(text)
    with pytest.raises(InputError, match=message):
        import_download("oasis", first, first / "out.csv")
