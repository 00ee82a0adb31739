from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ad2a.data.importers import Options, import_download, left_out_path
from ad2a.data.importers.rules import course
from ad2a.data.manifest import read_manifest
from ad2a.data.tables import read_table
from ad2a.errors import InputError
from tests.mock_downloads import SCALED, Adni, Aibl, Clinica, adni_from_images, save_image, write_rows

# RID: diagnoses by month, and the labels that the scans at those visits must get.
COURSES = {
    11: ({0: "CN", 12: "CN"}, ["CN", "CN"]),
    12: ({0: "MCI", 18: "MCI", 36: "AD"}, ["pMCI", "pMCI", "AD"]),  # a converter
    13: ({0: "MCI", 18: "CN", 36: "MCI"}, ["MCI", "CN", "MCI"]),  # a reverter
    14: ({0: "MCI", 18: "MCI"}, ["MCI", "MCI"]),  # short follow-up
    15: ({0: "MCI", 18: "", 36: "MCI"}, ["sMCI", "sMCI", "sMCI"]),
    16: ({0: "CN", 18: "", 36: "AD"}, ["CN", "AD"]),  # nobody knows what they had at 18 months
}
LABELS = {rid: labels for rid, (_, labels) in COURSES.items()}


def fill(download, name):
    for rid, (diagnoses, _) in COURSES.items():
        download.person(name(rid), diagnoses)
        for month in diagnoses:
            download.image(name(rid), month)


def labels(result, name):
    return {rid: of(result, name(rid)).label.tolist() for rid in COURSES}


def of(result, subject):
    return result.manifest[result.manifest.subject == subject]


def reasons(result):
    table = read_table(left_out_path(result.out))
    return dict(zip(map(Path, table.path), table.reason, strict=True))


def ptid(rid):
    return f"900_S_{rid:04}"


@pytest.fixture
def run(tmp_path):
    def run(kind, folder, tables=(), **options):
        given = Options(tuple(folder / name for name in tables), **options)
        return import_download(kind, folder, tmp_path / "out" / f"{kind}.csv", given)

    return run


@pytest.fixture(params=["our columns", "the archive's columns"])
def headers(request):
    if request.param == "the archive's columns":
        return request.getfixturevalue("shared") / "data/formats/headers"
    return None


@pytest.fixture
def adni(tmp_path):
    download = Adni(tmp_path / "download")
    fill(download, ptid)
    return download


@pytest.mark.parametrize(
    "tables", [(), ("ADNIMERGE.csv",), ("DXSUM.csv",), ("DXSUM.csv", "collection.csv")], ids=" ".join
)
def test_adni(adni, run, headers, tables):
    adni.person(ptid(20), {0: "AD"})
    best = adni.image(ptid(20), 0, series=7)
    twins = [adni.image(ptid(20), 0, name, series=7) for name in (f"{SCALED}_2", "MPR; GradWarp")]
    twins += [adni.image(ptid(20), 0, "MPR-R; GradWarp; B1 Correction; N3; Scaled")]
    twins += [adni.image(ptid(20), 0, days=1, visit="bl")]  # at 3 T, though no table says so
    mask = adni.image(ptid(20), 0, f"{SCALED} <- Mask")
    adni.person(ptid(21), {0: "MCI", 12: "MCI", 60: "MCI"}, rolls_over=60)
    adni.image(ptid(21), 0)
    rolled = adni.image(ptid(21), 60, "MT1; N3m", visit="v06")
    for rid, phase in {2001: "ADNIGO", 4001: "ADNI2", 6001: "ADNI3", 10001: "ADNI4"}.items():
        adni.person(ptid(rid), {0: "CN"}, phase=phase)
        adni.image(ptid(rid), 0, "Accelerated Sagittal MPRAGE", visit="v02")
    adni.write_tables(headers)

    result = run("adni", adni.folder, tables)

    assert labels(result, ptid) == LABELS
    assert of(result, ptid(12)).visit.tolist() == ["bl", "m18", "m36"]
    assert of(result, ptid(20)).path.tolist() == [str(best)]
    assert of(result, ptid(21))[["domain", "label"]].to_numpy().tolist() == [["ADNI-1", "sMCI"]]
    assert set(result.manifest.domain) == {"ADNI-1", "ADNI-GO", "ADNI-2", "ADNI-3", "ADNI-4"}
    why = reasons(result)
    assert all(best.name in why[twin] for twin in twins)
    assert "not a T1" in why[mask]
    assert "first phase" in why[rolled]
    assert sorted([*why, *map(Path, result.manifest.path)]) == sorted(adni.folder.rglob("*.nii"))


def test_adni_describes_each_scan_and_prints_the_cohort(adni, run):
    adni.write_tables()
    result = run("adni", adni.folder)
    last = of(result, ptid(12)).iloc[-1]
    assert (last.age, last.sex, last.site) == (73.0, "F", "900")
    assert [float(last[name]) for name in ("mmse", "education", "field_strength")] == [22, 16, 1.5]
    assert "ADNI-1 pMCI 1 2 1 F / 0 M 70.0 16.0 27.0" in " ".join(str(result).split())


def test_adni_options(adni, run):
    adni.person(ptid(21), {0: "CN", 60: "CN"}, rolls_over=60)
    adni.image(ptid(21), 0)
    adni.image(ptid(21), 60)
    adni.person(ptid(4002), {0: "CN"}, phase="ADNI2", group="SMC")
    concerned = adni.image(ptid(4002), 0)
    adni.write_tables()

    baseline = run("adni", adni.folder, visits="baseline", horizon=18)
    assert [found for (found,) in labels(baseline, ptid).values()] == [
        "CN",
        "sMCI",
        "MCI",
        "sMCI",
        "sMCI",
        "CN",
    ]
    assert "SMC" in reasons(baseline)[concerned]
    assert of(run("adni", adni.folder, phases="all"), ptid(21)).domain.tolist() == ["ADNI-1", "ADNI-2"]
    assert run("adni", adni.folder, phases="all", field_strength="3").manifest.visit.tolist() == ["m60"]
    assert of(run("adni", adni.folder, keep_unlabelled=True), ptid(16)).label.tolist() == ["CN", "", "AD"]


def test_an_image_list_tells_the_strength_of_each_image(adni, run):
    adni.person(ptid(30), {0: "CN", 12: "CN"})
    adni.image(ptid(30), 0)
    strong, weak = adni.image(ptid(30), 12), adni.image(ptid(30), 12, days=9)
    for path, tesla in ((strong, 2.89362), (weak, 1.494)):
        adni.add("MRILIST.csv", SUBJECT=ptid(30), IMAGEUID=path.parent.name[1:], MAGSTRENGTH=tesla)
    adni.write_tables()
    result = run("adni", adni.folder)
    assert of(result, ptid(30)).path.iloc[1] == str(weak)
    assert "3 T, not 1.5 T" in reasons(result)[strong]


def test_a_collection_alone_labels_only_the_baseline(adni, run):
    adni.write_tables()
    result = run("adni", adni.folder, ["collection.csv"])
    assert set(result.manifest.visit) == {"bl"}
    assert result.manifest.label.tolist() == ["CN", "MCI", "MCI", "MCI", "MCI", "CN"]
    assert "No table gives the field strength of 6 scans" in str(result)


def test_older_adni_tables(adni, run):
    for row in adni.tables["ADNIMERGE.csv"]:
        row["DX"] = {"CN": "NL", "Dementia": "MCI to Dementia"}.get(row["DX"], row["DX"])
    for row in adni.tables["DXSUM.csv"]:
        row.update(DXCHANGE={1: 7, 2: 4, 3: 5}.get(row.pop("DIAGNOSIS"), -4), Phase=row.pop("COLPROT"))
        del row["PTID"], row["ORIGPROT"]
    adni.write_tables()
    for table in ("ADNIMERGE.csv", "DXSUM.csv"):
        assert labels(run("adni", adni.folder, [table]), ptid) == LABELS


def test_aibl_beside_adni_with_the_same_ids(adni, run, headers):
    aibl = Aibl(adni.folder)
    fill(aibl, int)
    aibl.person(20, {0: "CN"})
    repeat = aibl.image(20, 0, "MPRAGE_ADNI_confirmed_REPEAT", tesla=1.5)
    first = aibl.image(20, 0, tesla=1.5)
    adni.person(ptid(20), {0: "AD"})
    adni.image(ptid(20), 0)
    aibl.write_tables(headers)
    adni.write_tables(headers)

    australian, american = run("aibl", adni.folder), run("adni", adni.folder)

    assert labels(australian, "AIBL{}".format) == labels(american, ptid) == LABELS
    scan = of(australian, "AIBL20").iloc[0]
    assert (scan.path, scan.label, scan.field_strength, scan.sex) == (str(first), "CN", "1.5", "F")
    assert (scan.age, float(scan.mmse)) == (69.8, 26)
    assert repeat in reasons(australian)
    both = read_manifest([australian.out, american.out])
    assert both.groupby("domain").subject.nunique().to_dict() == {"ADNI-1": 7, "AIBL": 7}
    assert both.subject.nunique() == 14
    with pytest.raises(InputError, match="columns of an AIBL table"):
        run("aibl", adni.folder, ["DXSUM.csv"])


@pytest.mark.parametrize("kind", ["bids", "caps"])
def test_clinica_folders(tmp_path, run, kind):
    clinica = Clinica(tmp_path)
    fill(clinica, "sub-ADNI900S{:04}".format)
    clinica.person("sub-AIBL12", {0: "CN"}, study="n/a")
    clinica.image("sub-AIBL12", 0, "_run-10")
    clinica.image("sub-AIBL12", 0, "_run-2")
    clinica.person("sub-ADNI900S4001", {0: "AD"}, study="ADNI2")
    clinica.image("sub-ADNI900S4001", 0)
    clinica.person("sub-ADNI900S0021", {0: "CN", 60: "CN"}, rolls_over=60)
    clinica.image("sub-ADNI900S0021", 0)
    clinica.image("sub-ADNI900S0021", 60)

    result = run("bids", clinica.bids) if kind == "bids" else run("caps", clinica.caps, [clinica.bids])

    assert labels(result, ptid) == LABELS
    assert of(result, ptid(12)).age.tolist() == [70, 71.5, 73]
    assert of(result, ptid(21)).visit.tolist() == ["ses-M000"]
    assert of(result, ptid(4001)).domain.tolist() == ["ADNI-2"]
    ((domain, label, path),) = of(result, "AIBL12")[["domain", "label", "path"]].to_numpy()
    assert (domain, label) == ("AIBL", "CN")
    assert "run-2_" in path
    if kind == "caps":
        assert result.manifest.path.str.contains("desc-Crop").all()
        assert "run-2_segm-graymatter" in of(result, "AIBL12").grey_matter.iloc[0]


def test_a_sidecar_tells_the_field_strength(tmp_path, run):
    clinica = Clinica(tmp_path)
    clinica.person("sub-ADNI900S0021", {0: "CN", 60: "CN"})
    clinica.image("sub-ADNI900S0021", 0, tesla=1.5)
    later = clinica.image("sub-ADNI900S0021", 60, tesla=3)
    assert "field strength" in reasons(run("bids", clinica.bids))[later]


def test_caps_with_clinicadl_labels(tmp_path, run):
    clinica = Clinica(tmp_path)
    fill(clinica, "sub-{}".format)
    row = {"participant_id": "sub-12", "session_id": "ses-M18", "diagnosis": "pMCI", "age": 71.5, "sex": "M"}
    table = write_rows(tmp_path / "pMCI.tsv", [row], delimiter="\t")
    result = run("caps", clinica.caps, [table], image="grey-matter", domain="Clinic", prefix="C-")
    (scan,) = result.manifest.itertuples()
    assert (scan.subject, scan.domain, scan.label, scan.visit) == ("C-sub-12", "Clinic", "pMCI", "ses-M018")
    assert "modulated-on" in scan.path


def test_plain_bids(tmp_path, run):
    folder = tmp_path / "memory"
    save_image(folder / "sub-007/anat/sub-007_T1w.nii")
    save_image(folder / "derivatives/x/sub-007/anat/sub-007_T1w.nii")
    for session in ("pre", "post"):
        save_image(folder / f"sub-NA/ses-{session}/anat/sub-NA_ses-{session}_T1w.nii.gz")
    sessions = [{"session_id": "ses-pre", "acq_time": "2020-01-02T10:00:00"}]
    sessions += [{"session_id": "ses-post", "acq_time": "2021-01-02T10:00:00"}]
    write_rows(folder / "sub-NA/sub-NA_sessions.tsv", sessions, delimiter="\t")
    assert run("bids", folder).manifest.label.tolist() == ["", "", ""]

    people = [{"participant_id": f"sub-{name}", "group": "control", "age": "89+"} for name in ("007", "NA")]
    write_rows(folder / "participants.tsv", people, delimiter="\t")
    assert run("bids", folder, visits="baseline").manifest[
        ["subject", "domain", "label", "visit", "age"]
    ].to_numpy().tolist() == [
        ["sub-007", "memory", "control", "", 89],
        ["sub-NA", "memory", "control", "2020-01-02", 89],
    ]


@pytest.mark.parametrize("kind", ["adni", "aibl", "bids"])
def test_dicom_is_sent_to_dcm2niix(tmp_path, run, kind):
    series = tmp_path / "download/ADNI/900_S_0001/MPRAGE/2006-01-01_10_00_00.0/I1"
    series.mkdir(parents=True)
    (series / "slice.dcm").touch()
    with pytest.raises(InputError, match="dcm2niix"):
        run(kind, tmp_path / "download")


def test_images_converted_in_place_are_known_by_their_folders(adni, run):
    adni.write_tables()
    for path in list(adni.folder.rglob("*.nii")):
        path.rename(path.with_name("converted_3.nii"))
    assert labels(run("adni", adni.folder), ptid) == LABELS


def test_mistakes_are_named_and_nothing_is_lost(adni, run, tmp_path):
    with pytest.raises(InputError, match="Found no ADNI table"):
        run("adni", adni.folder)
    adni.tables["DXSUM.csv"][0]["EXAMDATE"] = "14/3/2006"
    adni.write_tables()
    with pytest.raises(InputError, match="row 2: examdate '14/3/2006'"):
        run("adni", adni.folder)
    with pytest.raises(InputError, match="Did you mean 'adni'"):
        run("andi", adni.folder)
    with pytest.raises(InputError, match="did not come from an import"):
        import_download("adni", adni.folder, adni.folder / "ADNIMERGE.csv")


def test_a_download_that_holds_its_manifest_can_move_and_be_imported_again(tmp_path):
    image = save_image(tmp_path / "scan.nii.gz")
    folder = adni_from_images(tmp_path / "a", [(image, "ADNI1", "AD"), (image, "ADNI2", "CN")])
    for _ in range(2):
        import_download("adni", folder, folder / "manifest.csv")
    scans = read_manifest([folder.rename(tmp_path / "b") / "manifest.csv"])
    assert scans[["domain", "label"]].to_numpy().tolist() == [["ADNI-1", "AD"], ["ADNI-2", "CN"]]
    assert all(Path(path).exists() for path in scans.path)


@settings(derandomize=True, deadline=None)
@given(
    st.dictionaries(st.integers(1, 96), st.sampled_from(["CN", "MCI", "AD"]), max_size=5), st.integers(1, 60)
)
def test_a_longer_horizon_never_makes_a_converter_stable(later, horizon):
    history = {0: "MCI", **later}
    now, longer = course(history, horizon), course(history, horizon + 12)
    assert now != "pMCI" or longer == "pMCI"
    assert longer != "sMCI" or now == "sMCI"
    assert "CN" not in later.values() or now == "MCI"
