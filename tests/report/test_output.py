import csv
import io
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.report import numbers

SPECIAL_NAMES = [
    "<script>alert(1)</script>",
    "=1+1",
    "@x",
    "-x",
    "+x",
    'a,"b"',
    r"95% $x^2_{i}$ & \end #~|",
    "long " * 30 + "name",
]


class PageParser(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.text += text


@pytest.fixture
def special_names_fit():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(900, len(SPECIAL_NAMES))), columns=SPECIAL_NAMES)
    return smb.BayesianOLS((9 * x.iloc[:, 0] + rng.normal(size=900)).rename("=y<b>"), x).fit()


@pytest.mark.simulation
def test_every_result_prints_exports_and_plots(all_results):
    for name, result in all_results.items():
        summary = result.summary()
        assert str(result) == summary.as_text(), name
        assert max(map(len, str(result).splitlines())) <= 100, name
        assert len(result.summary_frame()), name
        cell = summary.tables[-1].data[-1][0]
        assert cell in PageParser(summary.as_html()).text and cell in chain(
            *csv.reader(io.StringIO(summary.as_csv()))
        ), name
        assert summary.as_latex().count(r"\begin{tabular}") == len(summary.tables), name
        ax = result.plot()
        ax.figure.canvas.draw()
        assert ax.get_title() and ax.get_xlabel() and ax.has_data(), name
        pyplot.close(ax.figure)


def test_every_plot_kind_draws_on_the_supplied_axes(data):
    res = smb.BayesianGLSCov("y ~ a + b + g", data, cov=smb.AR(1)).fit()
    average = res.model_average()
    plot_cases = [(res, {"kind": kind}) for kind in ("bayes_factors", "errors")] + [
        (average, {"kind": "density", "name": "b"})
    ]
    for result, options in plot_cases + [
        (average, {"kind": kind}) for kind in ("models", "probabilities", "size", "coefficients")
    ]:
        figure, ax = pyplot.subplots()
        assert result.plot(ax, **options) is ax and ax.has_data()
        pyplot.close(figure)


def test_special_characters_are_escaped_in_every_format(special_names_fit):
    for result in (
        special_names_fit,
        special_names_fit.model_average(),
        special_names_fit.anova(),
        smb.summary_col({"=a<i>": special_names_fit}),
    ):
        summary = result.summary()
        for html in (
            summary.as_html(),
            result._repr_html_(),
            "".join(table.as_html() for table in summary.tables),
        ):
            page = PageParser(html)
            assert page.tags <= {"table", "caption", "tr", "th", "td", "p", "br", "span"}
            assert all(name in page.text for name in SPECIAL_NAMES)
        cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
        assert {"'=1+1", "'@x", "'-x", "'+x", 'a,"b"'} <= set(cells)
        assert not any(cell.startswith(("=", "@", "+x", "-x")) for cell in cells)
        assert (
            r"95\% \$x\textasciicircum{}2\_\{i\}\$ \& \textbackslash{}end \#" in summary.as_latex()
        )
        assert max(map(len, str(result).splitlines())) <= 100
        ax = result.plot()
        ax.figure.canvas.draw()
        pyplot.close(ax.figure)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(special_names_fit, tmp_path):
    body = "\n".join(
        result.summary().as_latex()
        for result in (
            special_names_fit,
            special_names_fit.model_average(),
            special_names_fit.bayes_factor("=1+1 > 0"),
        )
    )
    (tmp_path / "table.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    assert (
        subprocess.run(
            ["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True
        ).returncode
        == 0
    )


@pytest.mark.parametrize(
    ("exponent", "expected"),
    [
        (400, "1.00e+400"),
        (-400.5, "3.16e-401"),
        (5.9999999, "1.00e+06"),
        (0, "1.000"),
        (2.5, "316.2"),
        (-2, "0.0100"),
    ],
)
def test_bayes_factors_are_formatted_from_logs(exponent, expected):
    assert numbers.format_from_log(exponent * np.log(10)) == expected


def test_plot_without_matplotlib_reports_the_install_command(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install"):
        smb.BayesianOLS("y ~ a", data).fit().plot()


def test_summary_col_tabulates_bayesian_and_frequentist_fits(data):
    small, large = (smb.BayesianOLS(formula, data).fit() for formula in ("y ~ a", "y ~ a + b"))
    table = smb.summary_col([small, large, large.frequentist], ["small", "large", "OLS"])
    frame = table.summary_frame()
    assert_allclose(frame.loc[("b", "log_bf10")], [np.nan, large.log_bayes_factors["b"], np.nan])
    assert_allclose(frame.loc[("b", "pvalue")], [np.nan, *[large.pvalues["b"]] * 2])
    assert_allclose(frame.loc[("P(model)", "")][:2], smb.compare([small, large]).probabilities)
    assert "P(model)" in table.as_latex()


@pytest.mark.filterwarnings("ignore")
def test_draws_convert_to_an_arviz_dataset(data):
    import arviz

    res = smb.BayesianGLSCov("y ~ a", data, cov=smb.AR(1)).fit()
    posterior = arviz.convert_to_dataset(
        {name: draws.to_numpy()[None] for name, draws in res.sample(8000).items()}
    )
    assert_allclose(
        arviz.summary(posterior, kind="stats")["mean"].astype(float)[["a", "ar.L1"]],
        [res.params["a"], *res.error_params],
        atol=0.015,
    )
