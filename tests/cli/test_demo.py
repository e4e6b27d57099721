import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from genrecon.cli.demo_pictures import draw_digits


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append((process / "cmdline").read_bytes())
    return found


def test_the_demo_recovers_a_digit_and_leaves_only_its_picture(tmp_path):
    command = [sys.executable, "-m", "genrecon.cli", "demo", "--digits", "3"]
    env = os.environ | {"TMPDIR": str(tmp_path), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path.parent / "inductor")}
    printed = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True
    ).stdout
    assert "no data set" in printed
    assert float(re.search(r"Mean PSNR (\S+) dB", printed)[1]) > 25
    assert not processes_in(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["demo.png"]
    sheet = np.asarray(Image.open(tmp_path / "demo.png").convert("L")) / 255
    top = np.flatnonzero((sheet == 0).sum(axis=1) > 80)[0]
    left = np.flatnonzero(sheet[top] == 0)[0]
    truth, recovered = (sheet[row : row + 84 : 3, left : left + 84 : 3] for row in (top, top + 90))
    np.testing.assert_allclose(truth, draw_digits()[3, 0], atol=0.003)
    assert 0 < ((recovered - truth) ** 2).mean() < 0.004
