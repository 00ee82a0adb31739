"""The `figures` command, in a real browser."""

import asyncio
import re
import shutil
import socket
import struct
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from pypdf import PdfReader
from typer.testing import CliRunner

import cli
from ad2a.errors import InputError
from ad2a.report.figures import figures
from tests.helpers.fake_runs import fake_run
from tests.helpers.runs import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")
SVG = "{http://www.w3.org/2000/svg}"
MARKUP = "../<b>&x"
LONG = "Ü" * 70
SETTING = "AD-vs-MCI-vs-CN_A-to-B_patient"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {
        "tasks": ["AD vs MCI vs CN"],
        "transfers": ["A -> B", "B -> A"],
        "variants": ["ADN-T", "AD2A-S", "AD2A"],
    }
    space = {"alpha": [0.05, 0.5], "beta": [0.01, 0.1, 1]}
    return fake_run(tmp_path_factory.mktemp("run"), **keys, search=space, points=5, people=30)


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture(scope="module")
def svgs(run, tmp_path_factory):
    """By name. They are asked for with strings, from inside an event loop, as in a notebook."""
    out, before = tmp_path_factory.mktemp("svg") / "new", contents(run)

    async def write():
        sections = ["surface", "transfers", "predictions", "parameters", "attention", "selectors"]
        picks = {"transfer": "A->B", "variant": ["AD2A-S", "AD2A"], "role": "test", "class": ["AD", "MCI"]}
        return figures(str(run), str(out), "svg", sections=sections, picks=picks)

    paths = asyncio.run(write())
    assert contents(run) == before and sorted(paths) == sorted(out.iterdir())
    return {path.stem: ElementTree.parse(path).getroot() for path in paths}


def heading(svg):
    return "".join(own.text for own in svg.findall(f"{SVG}text"))


def test_names_and_headings_say_the_setting_variant_class_and_metric(svgs):
    expected = {
        f"surface-fitted_{SETTING}_AD2A_auc": "A → B, split by patient; variant: AD2A; metric: AUC; synthetic data",
        f"predictions-roc_{SETTING}_AD2A-S_class-MCI": "variant: AD2A-S; class: MCI",
        f"predictions-confusion_{SETTING}_AD2A": "variant: AD2A; synthetic",
        f"selectors-regret_{SETTING}_AD2A_auc": "metric: AUC",
        "transfers-gain_AD-vs-MCI-vs-CN-split-by-patient_AD2A_auc": "variant: AD2A;",
    }
    for name, words in expected.items():
        assert words in heading(svgs[name])
    assert len({heading(svg) for svg in svgs.values()}) == len(svgs)
    assert "A model’s estimate" in heading(svgs[f"surface-fitted_{SETTING}_AD2A_auc"])


def test_no_svg_holds_a_bitmap_and_each_is_a_column_wide(svgs):
    assert {"surface-3d", "parameters-parallel", "attention-maps"} < {name.split("_")[0] for name in svgs}
    for name, svg in svgs.items():
        assert not list(svg.iter(f"{SVG}image")) and svg.get("width") == "89mm", name
        assert not re.search("NaN|undefined", ElementTree.tostring(svg, "unicode")), name


def test_a_heat_map_has_a_rectangle_under_each_number(svgs):
    svg = svgs[f"surface-fitted_{SETTING}_AD2A_auc"]
    paths = svg.findall(f".//*[@class='hm']/{SVG}path")
    boxes = [
        [float(own) for own in box]
        for path in paths
        for box in re.findall(r"M([-\d.]+) ([-\d.]+)h([\d.]+)v([\d.]+)", path.get("d"))
    ]
    numbers = [
        (float(own.get("x")), float(own.get("y")))
        for own in svg.findall(f".//*[@class='textpoint']/{SVG}text")
    ]
    assert len(boxes) == len(numbers) == 6
    for x, y in numbers:
        assert sum(left < x < left + wide and top < y < top + high for left, top, wide, high in boxes) == 1


def test_the_command_writes_pdf_with_legible_text_as_text(run, tmp_path):
    options = [
        "--section",
        "surface",
        "--transfer",
        "B -> A",
        "--variant",
        "AD2A",
        "--metric",
        "sen",
        "--width",
        "120",
    ]
    done = CliRunner().invoke(cli.app, ["figures", str(run), "--out", str(tmp_path), *options])
    paths = done.output.splitlines()
    assert done.exit_code == 0 and len(paths) == 4
    for path in paths:
        [page], sizes = PdfReader(path).pages, []

        def measure(text, outer, inner, _, size, sizes=sizes):
            if text.strip():
                sizes.append(size * max(map(abs, outer[:2])) * max(map(abs, inner[:2])))

        text = " ".join(page.extract_text(visitor_text=measure).split())
        assert path.endswith("_B-to-A_patient_AD2A_sen.pdf") and not page.images
        assert all(words in text for words in ("B → A", "metric: sensitivity", "α", "0.05"))
        assert float(page.mediabox.width) * 25.4 / 72 == pytest.approx(120, abs=0.4)
        assert min(sizes) > 5.5


def test_users_names_stay_text_and_make_safe_names_that_differ(tmp_path):
    tasks = [f"{MARKUP} vs c", "b x vs c", "B X vs c", f"{LONG}1 vs c", f"{LONG}2 vs c"]
    run = fake_run(tmp_path / "run", tasks=tasks, variants=["LR"], people=180, seeds=[0])
    paths = figures(run, tmp_path / "out", "svg", sections="variants")
    assert len({path.name.casefold() for path in (tmp_path / "out").iterdir()}) == len(paths) == len(tasks)
    for path, task in zip(paths, tasks, strict=True):
        assert re.fullmatch(r"variants-scores_[\w+-]+_auc_\w{8}", path.stem)
        assert len(path.name.encode()) < 230 and task in heading(ElementTree.parse(path).getroot())


def test_a_png_says_its_size_in_print(run, tmp_path):
    image = figures(run, tmp_path, "png", sections="compute")[0].read_bytes()
    (dots,), (per_metre,) = (
        struct.unpack(">I", image[16:20]),
        struct.unpack_from(">I", image, image.index(b"pHYs") + 4),
    )
    assert (round(1000 * dots / per_metre), round(per_metre * 0.0254)) == (89, 600)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "eps"}, "no format 'eps'"),
        ({"width": 3.5}, "from 75 to 400 millimetres"),
        ({"sections": "surfaces"}, "Did you mean 'surface'"),
        ({"sections": "selectors", "picks": {"variant": "ad2a"}}, "Did you mean 'AD2A'"),
        ({"browser": "no-such-browser"}, "Cannot start a browser"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(run, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        figures(run, tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


# An image, since after a failed navigation Chromium tests public name servers. The product never navigates.
VISIT = """
import sys
from ad2a.report.browser import offline_browser
with offline_browser() as context:
    context.set_offline(False)  # as for the browser's own requests
    page = context.new_page()
    page.on("requestfailed", lambda request: print(request.failure))
    page.set_content(f'<img src="{sys.argv[1]}">')
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="there is no strace on PATH")
def test_the_browser_connects_to_no_address_even_when_a_page_asks(tmp_path):
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", tmp_path / "calls"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        done = subprocess.run(
            [*trace, sys.executable, "-c", VISIT, address], cwd=ROOT, capture_output=True, text=True
        )
    assert "ERR_NAME_NOT_RESOLVED" in done.stdout
    assert "AF_INET" not in (tmp_path / "calls").read_text()
