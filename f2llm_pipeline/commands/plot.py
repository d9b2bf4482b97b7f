"""An inspection as a picture: query lengths, each bin's sources, and the threshold curve."""

import importlib.util
import io
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.errors import F2LLMError, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Fields = dict[str, Any]

_NAMED_SOURCES = 9
_SIGNATURE = "f2llm-tevatron inspect"
_STAGES = {"eligible": "#9aa5b1", "kept": "#1f6fb2"}


def refuse_unplottable(given: PathName | None, force: bool) -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise F2LLMError('Plots need matplotlib. In a clone: pip install ".[plot]"')
    if given is None:
        return
    path = Path(given).expanduser()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise F2LLMError(f"{path} is not a picture's name. End it in .png, .svg or .pdf.")
    if not force and path.exists() and _SIGNATURE.encode() not in path.read_bytes():
        raise F2LLMError(f"{path} is not a plot of ours. Give another name, or add --force.")


def draw_inspection(report: Fields, path: PathName | None, force: bool) -> Figure:
    refuse_unplottable(path, force)
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    panels = [_lengths, _mix] + ([_thresholds] if report["scores"] else [])
    figure.set_size_inches(6 * len(panels), 4.5)
    for panel, axes in zip(panels, figure.subplots(1, len(panels)), strict=True):
        panel(report, axes)
    figure.suptitle(
        f"{report['config']}: {report['rows_kept']:,} of {report['rows_eligible']:,} eligible rows"
    )
    if path:
        figure.savefig(Path(path).expanduser(), dpi=130, metadata={"Creator": _SIGNATURE})

    def as_png() -> bytes:
        figure.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()

    # A notebook shows a figure by itself only once pyplot has been used.
    vars(figure)["_repr_png_"] = as_png
    return figure


def _lengths(report: Fields, axes: Any) -> None:
    histogram = report["histogram"]
    for stage, colour in _STAGES.items():
        bars = (histogram["starts"], histogram[stage], histogram["width"])
        axes.bar(*bars, align="edge", color=colour, label=stage)
    for edge in histogram["edges"]:
        axes.axvline(edge, color="black", linestyle=":", linewidth=1)
    axes.set(title="Query length", xlabel="tokens (capped)", ylabel="rows", yscale="log")
    axes.set_ylim(bottom=0.7)
    axes.legend()


def _mix(report: Fields, axes: Any) -> None:
    mixes = {
        f"{entry['tokens']}\n{stage}": entry[f"{stage}_sources"]
        for entry in (*report["bins"], report["all_lengths"])
        for stage in _STAGES
    }
    totals = np.array([max(1, sum(mix.values())) for mix in mixes.values()])
    weights: Counter[str] = Counter()
    for mix, total in zip(mixes.values(), totals, strict=True):
        weights.update({source: rows / total for source, rows in mix.items()})
    below, bars, labels = np.zeros(len(mixes)), [], []
    for source, _ in weights.most_common(_NAMED_SOURCES):
        shares = np.array([mix.get(source, 0) for mix in mixes.values()]) / totals * 100
        bars.append(axes.bar(list(mixes), shares, bottom=below))
        labels.append(printable(source).replace("$", r"\$"))
        below += shares
    if len(weights) > _NAMED_SOURCES:
        bars.append(axes.bar(list(mixes), (100 - below) * (below > 0), bottom=below, color="#ddd"))
        labels.append("others")
    axes.set(title="Sources in each length bin", ylabel="% of the bin", ylim=(0, 100))
    axes.tick_params(axis="x", labelsize=7)
    axes.legend(bars[::-1], labels[::-1], fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))


def _thresholds(report: Fields, axes: Any) -> None:
    scores = report["scores"]
    thresholds = [point["threshold"] for point in scores["thresholds"]]
    for counted, style in (("rows", "o-"), ("negatives", "x--")):
        counts = np.array([point[counted] for point in scores["thresholds"]])
        axes.plot(thresholds, counts / max(1, counts[-1]) * 100, style, label=counted)
    if scores["nv_threshold"] != "off":
        axes.axvline(scores["nv_threshold"], color="black", linestyle=":", linewidth=1)
    axes.set(title="Kept at each threshold", xlabel="nv_threshold", ylabel="% of those kept at 1.0")
    axes.set_ylim(0, 104)
    axes.legend(loc="lower right")
