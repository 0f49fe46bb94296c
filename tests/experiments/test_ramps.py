import subprocess
import sys

import numpy as np
import pytest
import torch
from skimage.color import rgb2lab

from splatapp.experiments.scoring.pictures import FULL_ERROR, error_image
from splatapp.export import ramps


def test_values_outside_the_range_take_the_end_colours():
    colors = ramps.ALPHA(np.array([[-1, np.nan, 0.2, 1, np.inf]]))
    assert colors.shape == (1, 5, 3)
    assert colors[0, :, 0] == pytest.approx([0, 0, 0.2, 1, 1])


def test_a_legend_runs_from_the_first_colour_to_the_last():
    assert ramps.ALPHA.css.startswith("linear-gradient(90deg,#000000,#101010,")
    assert ramps.ALPHA.css.endswith(",#ffffff)")


def test_ramps_can_be_read_without_telling_red_from_green():
    values = np.linspace(0, 1, 9)
    assert (np.diff(rgb2lab(ramps.ERROR(values))[:, 0]) > 5).all()
    assert (np.diff(rgb2lab(ramps.DEPTH(values))[:, 0]) < -5).all()
    lightness, _, yellowness = rgb2lab(ramps.COVERAGE(values)).T
    assert (np.diff(lightness[:5]) > 5).all()
    assert (np.diff(lightness[4:]) < -3).all()
    assert yellowness[:4].min() > 20 and yellowness[-3:].max() < -10


def test_an_error_image_is_brightest_from_the_full_error_on():
    pixels = np.asarray(error_image(torch.tensor([[0, FULL_ERROR, 1]])))
    assert pixels.tolist() == [[[0, 0, 4], [252, 255, 164], [252, 255, 164]]]


def test_the_viewer_loads_no_matplotlib_and_the_report_none_of_its_plotting():
    code = (
        "import sys, splatapp.viewer.live, splatapp.viewer.sources.stored\n"
        "assert 'matplotlib' not in sys.modules\n"
        "import splatapp.experiments.report.page\n"
        "assert not {'matplotlib.figure', 'matplotlib.font_manager'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
