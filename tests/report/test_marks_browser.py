"""Marks, lines and colours can be seen: these tests read the pixels on the screen."""

import base64

import numpy as np
import pytest

from tests.helpers.browser import Reader
from tests.helpers.fake_runs import fake_run

PIXELS = """async address => {
  const image = await loaded(address);
  const { data } = painted(image, image.width, image.height).getImageData(0, 0, image.width, image.height);
  return [image.height, image.width, btoa(Array.from(data, byte => String.fromCharCode(byte)).join(""))];
}"""
RING, DIAMOND, DARK = (240, 62, 29), (214, 31, 197), (29, 36, 51)


@pytest.fixture(scope="module")
def reader(browser, tmp_path_factory):
    """The one complete configuration of AD2A is the selected one, the oracle's and the paper's."""
    keys = {"variants": ["ADN", "AD2A"], "search": {"alpha": [0.05, 0.5], "beta": [0.1, 1]}, "people": 60}
    path = fake_run(tmp_path_factory.mktemp("run"), **keys, points=4, states=("complete", *["pruned"] * 3))
    reader = Reader(browser, path)
    yield reader
    reader.page.close()


def pixels(reader, part, margin=0):
    """[y, x, channel] of an element's place on the screen."""
    part.evaluate("own => own.scrollIntoView({block: 'center'})")
    box = part.bounding_box()
    clip = {key: box[key] - margin for key in "xy"} | {
        key: box[key] + 2 * margin for key in ("width", "height")
    }
    address = "data:image/png;base64," + base64.b64encode(reader.page.screenshot(clip=clip)).decode()
    height, width, data = reader.page.evaluate(PIXELS, address)
    return np.frombuffer(base64.b64decode(data), np.uint8).reshape(height, width, 4)[..., :3].astype(int)


def near(image, colour, within=45):
    return np.abs(image - colour).max(-1) <= within


def test_three_marks_on_one_dark_tile_can_all_be_seen(reader):
    card = reader.look("surface-map")
    card.locator(".plot").evaluate(
        "plot => Plotly.relayout(plot, {'coloraxis.cmin': 2, 'coloraxis.cmax': 3})"
    )
    image = pixels(reader, card.locator(".scatterlayer .trace:last-child .point"), margin=16)
    y, x = np.indices(image.shape[:2]) - (np.array(image.shape[:2])[:, None, None] - 1) / 2
    assert near(image[0, 0], (68, 1, 84))  # the darkest colour of the scale
    ring = near(image, RING)
    assert len(set((np.degrees(np.arctan2(y, x))[ring] % 360 // 15).tolist())) == 24  # all the way round
    diamond = near(image, DIAMOND)
    assert diamond.sum() > 100 and np.hypot(x, y)[diamond].min() > np.hypot(x, y)[ring].max()
    corners = np.minimum(np.abs(x), np.abs(y)) > 15
    assert (near(image, DARK, 25) & corners).sum() > 30 and (near(image, 255, 70) & corners).sum() > 30


@pytest.mark.parametrize("card", ["variants-scores", "variants-pairs"])
def test_the_lines_of_chance_and_zero_lie_over_the_grid(reader, card):
    figure = reader.look(card)
    figure.locator(".plot").evaluate(
        "plot => Plotly.relayout(plot, {'xaxis.gridwidth': 4, 'xaxis.dtick': 0.5})"
    )
    line = pixels(reader, figure.locator(".shapelayer path").first, margin=2)
    assert 0.3 < (line.mean(-1).min(1) < 200).mean() < 0.7  # dotted


def test_attention_has_the_colours_of_its_bar(reader):
    card = reader.look("attention-maps")
    bar = pixels(reader, card.locator(".cbfill").first)
    bar = bar[:, bar.shape[1] // 2]
    low, high = card.locator(".plot").evaluate(
        "plot => [plot.layout.coloraxis.cmin, plot.layout.coloraxis.cmax]"
    )
    cells = np.array(reader.trace("attention-maps", "attention")["z"])[::-1]
    image = pixels(reader, card.locator(".subplot.xy .hm image").last)
    for row, values in zip(np.array_split(image, len(cells)), cells, strict=True):
        for cell, value in zip(np.array_split(row, len(values), axis=1), values, strict=True):
            wanted = bar[np.clip(round((high - value) / (high - low) * len(bar)), 2, len(bar) - 3)]
            assert near(cell, wanted, 10).mean() > 0.5


def test_a_download_is_named_after_what_is_picked(reader):
    reader.pick(metric="spe")
    for kind in ("SVG", "CSV"):
        with reader.page.expect_download() as started:
            reader.click(reader.look("surface-fitted").get_by_role("button", name=kind))
        assert (
            started.value.suggested_filename
            == f"surface-fitted_AD-vs-CN_A-to-B_patient_AD2A_spe.{kind.lower()}"
        )
    assert "Only bold numbers are measured" in reader.look("surface-fitted").inner_text()
    assert reader.page.locator("#surface-fitted .textpoint tspan[style*=bold]").count() == 1
