import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import pytest

from ad2a.data.manifest import read_manifest
from ad2a.data.preprocess import preprocess
from ad2a.data.volumes import Volume, read_volume, write_volume
from ad2a.errors import InputError

pytest.importorskip("SimpleITK", reason="needs the preprocess extra")


def manifest_of(folder, *names):
    rows = [f"{name},<b>{Path(name).name.partition('.')[0]},A,CN" for name in names]
    (folder / "raw.csv").write_text("\n".join(["path,subject,domain,label", *rows]))
    return [folder / "raw.csv"]


def check_accuracy(out, heads):
    """Against the given masks and nilearn's own 2 mm template, apart from the pipeline's QC."""
    from nilearn import datasets

    from ad2a.data.preprocess.jobs import ScanJob
    from ad2a.data.preprocess.scan import dice

    template = datasets.load_mni152_template(resolution=2)
    inside = datasets.load_mni152_brain_mask(resolution=2).get_fdata() > 0
    scans, measured = read_manifest([out / "manifest.csv"]), pd.read_csv(out / "qc.csv", index_col="path")
    for scan in scans.itertuples():
        given = read_volume(heads / Path(scan.raw_path).name.replace("T1w", "mask")).data > 0
        assert dice(read_volume(ScanJob(Path(scan.raw_path), out, 2.0).mask).data > 0, given) >= 0.95
        brain = read_volume(scan.path)
        assert np.allclose(brain.affine, template.affine)
        assert dice(brain.data > 0, inside) >= 0.90
        assert np.corrcoef(brain.data[inside], template.get_fdata()[inside])[0, 1] >= 0.45
        native = measured.loc[scan.raw_path]
        assert read_volume(scan.grey_matter).data.sum() * 0.008 == pytest.approx(
            native.grey_matter_ml, rel=0.01
        )
        assert 0.3 < native.grey_matter_ml / native.brain_ml < 0.6
    return len(scans)


@pytest.mark.slow
def test_real_heads(shared, tmp_path):
    heads, out = shared / "data/heads", tmp_path / "out"
    good = Path(shutil.copy(heads / "IXI518_T1w.nii.gz", tmp_path))
    head = read_volume(good)
    write_volume(Volume(head.data[:, :, ::-1], head.affine), tmp_path / "upside-down.nii.gz")
    (tmp_path / "cut.nii.gz").write_bytes(good.read_bytes()[:100_000])
    manifest = manifest_of(tmp_path, good.name, "upside-down.nii.gz", "cut.nii.gz")

    first = preprocess(list(map(str, manifest)), str(out), shard="1/2", workers=1)
    assert (first.processed, first.waiting) == (2, 1)
    assert not (out / "manifest.csv").exists()
    second = preprocess(manifest, out, shard="0/2", workers=1)

    assert (second.processed, second.passed) == (1, 1)
    assert "cut.nii.gz: truncated" in second.failed[0]
    assert "upside-down.nii.gz: it does not match the template" in second.failed[1]
    assert check_accuracy(out, heads) == 1
    assert good.read_bytes() == (heads / good.name).read_bytes()
    page = (out / "qc.html").read_text()
    assert page.index("&lt;b&gt;cut") < page.index("&lt;b&gt;upside-down") < page.index("&lt;b&gt;IXI518")
    assert page.count("data:image/jpeg") == 2

    # Only the unreadable scan is tried again, and a new threshold needs no new work.
    with pytest.raises(InputError, match="No scan passed"):
        preprocess(manifest, out, workers=1, min_score=0.9)
    again = preprocess(manifest, out, workers=1)
    assert (again.processed, again.passed) == (1, 1)
    assert Path(read_manifest([out.rename(tmp_path / "moved") / "manifest.csv"]).path[0]).exists()

    (tmp_path / "moved").rename(out)
    good.chmod(0o644)
    good.write_bytes(b"replaced")
    with pytest.raises(InputError, match=r"IXI518_T1w\.nii\.gz: truncated or damaged"):
        preprocess(manifest, out, workers=1)


def test_a_known_warp_is_undone_and_grey_matter_survives_it():
    """Needs no reference data: the template, shrunk, turned and shaded, stands in for a scan."""
    from scipy.spatial.transform import Rotation

    from ad2a.data.preprocess import steps
    from ad2a.data.preprocess.images import resample
    from ad2a.data.preprocess.template import template

    warp = np.eye(4)
    warp[:3, :3] = Rotation.from_euler("xz", [20, -10], degrees=True).as_matrix() @ np.diag([0.85, 0.95, 0.9])
    warp[:3, 3] = [30, -50, 12]
    true, mask = template(2.0), template(2.0, "brain_mask").data > 0.5
    shading = np.linspace(0.7, 1.3, len(mask), dtype=np.float32)[:, None, None]

    brain = steps.correct_bias(Volume(true.data * shading, warp @ true.affine), mask)
    found = steps.register(brain)
    grey = steps.grey_matter(brain, mask, found)

    assert brain.data[:49].sum() / brain.data[50:].sum() == pytest.approx(1, abs=0.04)
    corners = np.array([[60, 60, 60, 1], [-60, -90, 0, 1], [60, -60, -40, 1]]).T
    assert np.abs(found @ corners - warp @ corners).max() < 2
    assert np.corrcoef(grey.data[mask], template(2.0, "gm_template").data[mask])[0, 1] > 0.8
    coarse = resample(grey, template(4.0).grid, found).data * np.linalg.det(found)
    assert coarse.sum() * 4**3 == pytest.approx(grey.data.sum() * np.linalg.det(grey.affine), rel=0.01)


@pytest.mark.parametrize(
    ("option", "message"),
    [({"shard": "5/4"}, "--shard"), ({"shard": "0/0"}, "--shard"), ({"resolution": 0.01}, "--resolution")],
)
def test_bad_options(tmp_path, option, message):
    with pytest.raises(InputError, match=message):
        preprocess(manifest_of(tmp_path, "a.nii"), tmp_path / "out", **option)


def test_the_input_manifest_is_never_overwritten(tmp_path):
    manifest = manifest_of(tmp_path, "a.nii")[0].rename(tmp_path / "manifest.csv")
    with pytest.raises(InputError, match="would overwrite"):
        preprocess([manifest], tmp_path)


@pytest.mark.slow
def test_all_heads_on_two_workers(shared, tmp_path):
    preprocess([shared / "data/heads/manifest.csv"], tmp_path, workers=2)
    assert check_accuracy(tmp_path, shared / "data/heads") == 5


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_workers(shared, tmp_path, number):
    command = [
        sys.executable,
        "-m",
        "cli",
        "preprocess",
        shared / "data/heads/manifest.csv",
        "--out",
        tmp_path,
    ]
    process = psutil.Popen([*command, "--workers", "2"], stderr=subprocess.PIPE, text=True)
    while not (tmp_path / "masks").exists() and process.poll() is None:
        time.sleep(0.1)
    workers = process.children()
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 5)[1])


@pytest.mark.slow
def test_qc_fails_corrupt_scans(shared, tmp_path):
    head = read_volume(shared / "data/heads/IXI146_T1w.nii.gz")
    noise = np.random.default_rng(0).normal(0, head.data.max() / 3, head.data.shape).astype(np.float32)
    half = head.data.copy()
    half[: len(half) * 2 // 5] = 0
    corrupt = {
        "back-to-front": Volume(head.data[:, ::-1], head.affine),
        "noisy": Volume(np.abs(head.data + noise), head.affine),
        "noise": Volume(noise, head.affine),
        "part-missing": Volume(half, head.affine),
        "wrong-voxel-size": Volume(head.data, head.affine @ np.diag([0.5, 0.5, 0.5, 1])),
    }
    for name, volume in corrupt.items():
        nib.save(nib.Nifti1Image(volume.data, volume.affine), tmp_path / f"{name}.nii")
    with pytest.raises(InputError, match="No scan passed"):
        preprocess(manifest_of(tmp_path, *(f"{name}.nii" for name in corrupt)), tmp_path / "out", workers=1)
