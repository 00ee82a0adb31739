"""Downloads laid out as ADNI, AIBL and Clinica deliver them. Every person in them is made up."""

import csv
import itertools
from datetime import date, timedelta
from pathlib import Path

import nibabel as nib
import numpy as np

SCALED = "MPR; GradWarp; B1 Correction; N3; Scaled"
ENROLLED = date(2006, 3, 14)
_HEADERS = {
    "ADNIMERGE.csv": "ADNIMERGE",
    "DXSUM.csv": "DXSUM_adnimerge2",
    "collection.csv": "ida_collection",
    "aibl_pdxconv_01-Jun-2018.csv": "aibl_pdxconv",
    "aibl_mrimeta_01-Jun-2018.csv": "aibl_mrimeta",
    "aibl_mri3meta_01-Jun-2018.csv": "aibl_mrimeta",
}


def adni_from_images(folder, images):
    """A download with ADNIMERGE, and one baseline scan for each (image file, phase, diagnosis).

    Phases are ADNI1, ADNI2 and so on; diagnoses are CN, MCI and AD. Returns `folder`.
    """
    download = Adni(folder)
    for number, (image, phase, diagnosis) in enumerate(images, 1):
        ptid = f"900_S_{number:04}"
        download.person(ptid, {0: diagnosis}, phase=phase, age=65 + number % 20, female=number % 2)
        download.image(ptid, 0, source=image)
    download.write_tables()
    return Path(folder)


def day(month, days=0):
    return ENROLLED + timedelta(round(month * 30.44) + days)


def american(when):
    return f"{when.month}/{when.day}/{when.year}"


def code(month):
    return f"m{month:02}" if month else "bl"


def save_image(path, source=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    tiny = nib.Nifti1Image(np.arange(8, dtype=np.int16).reshape(2, 2, 2), np.eye(4))
    nib.save(nib.load(source) if source else tiny, path)
    return path


def write_rows(path, rows, columns=None, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


class Archive:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.tables = {}
        self.numbers = itertools.count(50_001)

    def add(self, table, **row):
        self.tables.setdefault(table, []).append(row)
        return row

    def write_tables(self, headers=None):
        """With `headers`, a folder of the archive's own header rows, the tables have all its columns."""
        for name, rows in self.tables.items():
            columns = None
            if headers and name in _HEADERS:
                columns = next(csv.reader([(headers / f"{_HEADERS[name]}.header.csv").read_text().strip()]))
            write_rows(self.folder / name, rows, columns)


class Adni(Archive):
    def __init__(self, folder):
        super().__init__(folder)
        self.visits = {}

    def person(self, ptid, diagnoses, phase="ADNI1", rolls_over=None, group=None, age=70, female=True):
        """`diagnoses` by month. From the month `rolls_over`, visits belong to ADNI-2."""
        group = group or diagnoses[0].replace("MCI", "LMCI")
        for month, diagnosis in diagnoses.items():
            now = "ADNI2" if rolls_over and month >= rolls_over else phase
            keys = {"RID": int(ptid[6:]), "PTID": ptid, "ORIGPROT": phase, "COLPROT": now}
            self.visits[ptid, month] = self.add(
                "ADNIMERGE.csv",
                **keys,
                VISCODE=code(month),
                EXAMDATE=day(month).isoformat(),
                DX_bl=group,
                DX=diagnosis.replace("AD", "Dementia"),
                AGE=age,
                PTGENDER="Female" if female else "Male",
                PTEDUCAT=16,
                MMSE={"CN": 29, "MCI": 27, "AD": 22}.get(diagnosis, ""),
                FLDSTRENG="",
                IMAGEUID="",
            )
            self.add(
                "DXSUM.csv",
                **keys,
                VISCODE=code(month) if now == "ADNI1" else f"v{3 + month:02}",
                VISCODE2=code(month),
                EXAMDATE=american(day(month)),
                DIAGNOSIS={"CN": 1, "MCI": 2, "AD": 3}.get(diagnosis, ""),
            )

    def image(self, ptid, month, description=SCALED, days=None, series=None, visit=None, source=None):
        """By default a baseline scan is taken at screening. ADNIMERGE describes a visit's first image."""
        number = next(self.numbers)
        when = day(month, (4 if month else -35) if days is None else days)
        row, start = self.visits.get((ptid, month)), self.visits[ptid, 0]
        if row and not row["IMAGEUID"]:
            row.update(
                IMAGEUID=number, FLDSTRENG="1.5 Tesla MRI" if row["COLPROT"] == "ADNI1" else "3 Tesla MRI"
            )
        listed = {
            "Image Data ID": f"I{number}" if number % 2 else number,
            "Subject": ptid,
            "Group": start["DX_bl"],
            "Sex": start["PTGENDER"][0],
            "Age": round(start["AGE"] + month / 12),
            "Visit": visit or (code(month) if month else "sc"),
            "Modality": "MRI",
            "Description": description,
            "Acq Date": american(when),
        }
        self.add("collection.csv", **listed)
        words = description.replace(";", "_").replace(" ", "_")
        name = f"ADNI_{ptid}_MR_{words}_Br_20090101120000123_S{series or number - 40_000}_I{number}.nii"
        return save_image(
            self.folder / "ADNI" / ptid / words / f"{when}_09_30_00.0" / f"I{number}" / name, source
        )


class Aibl(Archive):
    def person(self, rid, diagnoses, born=1936):
        self.add(
            "aibl_ptdemog_01-Jun-2018.csv", RID=rid, SITEID=1, VISCODE="bl", PTGENDER=2, PTDOB=f"/{born}"
        )
        for month, diagnosis in diagnoses.items():
            keys = {"RID": rid, "SITEID": 1, "VISCODE": code(month)}
            self.add(
                "aibl_pdxconv_01-Jun-2018.csv",
                **keys,
                DXCURREN={"CN": 1, "MCI": 2, "AD": 3}.get(diagnosis, -4),
            )
            self.add("aibl_mmse_01-Jun-2018.csv", **keys, MMSCORE=26 if diagnosis else -4)

    def image(self, rid, month, description="MPRAGE_ADNI_confirmed", tesla=3):
        number, when = next(self.numbers), day(month, 20)
        table = f"aibl_{'mri3meta' if tesla == 3 else 'mrimeta'}_01-Jun-2018.csv"
        self.add(table, RID=rid, SITEID=1, VISCODE=code(month), EXAMDATE=american(when))
        name = f"AIBL_{rid}_MR_{description}__br_raw_20090101120000123_1_S{number}_I{number}.nii"
        return save_image(
            self.folder / "AIBL" / str(rid) / description / f"{when}_10_00_00.0" / f"S{number}" / name
        )


class Clinica:
    """A BIDS folder, and the CAPS folder made from it."""

    def __init__(self, folder):
        self.bids, self.caps = Path(folder, "bids"), Path(folder, "caps")
        self.participants = []

    def person(self, name, diagnoses, study="ADNI1", rolls_over=None):
        self.participants.append({"participant_id": name, "original_study": study, "sex": "F", "age_bl": 70})
        write_rows(self.bids / "participants.tsv", self.participants, delimiter="\t")
        sessions = [{"session_id": f"ses-M{m:02}", "diagnosis": d or "n/a"} for m, d in diagnoses.items()]
        for month, session in zip(diagnoses, sessions, strict=True):
            if rolls_over:
                session["original_study"] = "ADNI2" if month >= rolls_over else study
        write_rows(self.bids / name / f"{name}_sessions.tsv", sessions, delimiter="\t")

    def image(self, name, month, run="", tesla=None):
        session = f"ses-M{month:03}"
        stem, processed = f"{name}_{session}{run}", self.caps / "subjects" / name / session
        raw = save_image(self.bids / name / session / "anat" / f"{stem}_T1w.nii.gz")
        if tesla:
            raw.with_name(f"{stem}_T1w.json").write_text(f'{{"MagneticFieldStrength": {tesla}}}')
        for crop in ("", "_desc-Crop"):
            save_image(processed / f"t1_linear/{stem}_space-MNI152NLin2009cSym{crop}_res-1x1x1_T1w.nii.gz")
        grey = f"{stem}_segm-graymatter_space-Ixi549Space_modulated-on_probability.nii.gz"
        save_image(processed / "t1/spm/segmentation/normalized_space" / grey)
        return raw
