import re
from pathlib import Path


def test_the_librarys_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "samplers.md").read_text(encoding="utf-8")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page[page.index("## Without images") :], re.DOTALL):
        exec(block, names)
        assert names["run"].positions.isfinite().all()
    assert names["run"].positions.shape == (16, 100, 2)
