import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from genrecon.cli.demo_pictures import draw_digits, photograph


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "cmdline").read_bytes())
    return found


def test_the_demo_recovers_a_photograph_and_a_digit_and_leaves_only_its_picture(tmp_path):
    command = [sys.executable, "-m", "genrecon.cli", "demo", "--digits", "3", "--effort", "fast"]
    env = os.environ | {"TMPDIR": str(tmp_path), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path.parent / "inductor")}
    printed = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True
    ).stdout
    assert "no data set" in printed
    assert float(re.search(r"Mean PSNR (\S+) dB", printed)[1]) > 25
    assert not processes_in(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["demo.png"]
    colour = np.asarray(Image.open(tmp_path / "demo.png")).transpose(2, 0, 1) / 255
    truth, linear, recovered = (colour[:, 48:304, left : left + 256] for left in (16, 278, 540))
    np.testing.assert_allclose(truth, photograph(), atol=0.003)
    plain, ours = (-10 * np.log10(((each - truth) ** 2).mean()) for each in (linear, recovered))
    assert ours > max(26, plain + 10) and abs(ours - float(re.search(r"PSNR (\S+) dB;", printed)[1])) < 0.2
    sheet = colour[0, 304:]
    top = np.flatnonzero((sheet == 0).sum(axis=1) > 80)[0]
    left = np.flatnonzero(sheet[top] == 0)[0]
    truth, recovered = (sheet[row : row + 84 : 3, left : left + 84 : 3] for row in (top, top + 90))
    np.testing.assert_allclose(truth, draw_digits()[3, 0], atol=0.003)
    assert 0 < ((recovered - truth) ** 2).mean() < 0.004
