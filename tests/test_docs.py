"""Every example and every Python block in the README and the manual runs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
from matplotlib import pyplot

import sm_bayescompare as smb

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text("utf-8")
]
EXAMPLES = ROOT / "docs" / "examples"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_print_the_documented_output(page, capsys, monkeypatch):
    text = page.read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    # As in a script, the classes that a page defines can be found by pickle.
    script = ModuleType("script")
    monkeypatch.setitem(sys.modules, script.__name__, script)
    exec(compile(code, str(page), "exec"), vars(script))
    output = capsys.readouterr().out
    assert output
    for expected in re.findall(r"```text\n(.*?)```", text, re.DOTALL):
        assert expected in output


def run_example(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {"advertising.py"})
)
def test_example_prints_a_summary(name, monkeypatch, capsys):
    assert "Notes:" in run_example(name, monkeypatch, capsys)


def test_examples_reproduce_the_published_tables(published_data_directory, monkeypatch, capsys):
    assert re.search(
        r"(?s)MA\(1\) +0.6528 +0.6658 +0.6543.*advertising / \(1 - lag\(sales\)\) +0.69",
        run_example(
            "advertising.py", monkeypatch, capsys, published_data_directory / "pinkham_monthly.csv"
        ),
    )
    assert re.search(
        r"x3 +2.0137 +0.1447",
        run_example(
            "bayes_versus_t.py", monkeypatch, capsys, published_data_directory / "defence.csv"
        ),
    )


def test_arviz_recipe_keeps_every_coefficient(data):
    recipe = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/output.md").read_text("utf-8"), re.DOTALL
    )[-1]
    res = smb.BayesianOLS(
        "y ~ I(a / 100) + draw + chain", data.assign(draw=data["b"], chain=data["c"])
    ).fit()
    namespace = {"large": res}
    exec(recipe, namespace)
    parameters = namespace["posterior"].posterior["parameter"]
    assert parameters.values.tolist() == [*res.params.index, "sigma2"]


def test_first_summary_imports_no_heavy_library():
    script = (
        "import sys, sm_bayescompare as smb;"
        "str(smb.BayesianOLS('y ~ x', {'x': [1, 2, 3, 4], 'y': [1, 3, 2, 5]}).fit());"
        "str(smb.BayesianGLSCov([1, 3, 2, 5, 4, 4], [1] * 6, cov=smb.AR(1)).fit());"
        "print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"statsmodels", "matplotlib", "scipy.stats", "scipy.optimize", "tqdm"}
