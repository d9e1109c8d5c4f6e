"""Commands that follow a stream and curate what it discovers."""

from typing import TYPE_CHECKING, Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import print_json, print_table, say
from daskmiml.errors import counted, some

if TYPE_CHECKING:
    from daskmiml.estimators.mupnd import BatchResult, MuPND


@click.command()
@click.argument("train")
@click.argument("source", metavar="INPUT")
@click.option("--state", required=True, metavar="DIR", help="The folder that the stream is remembered in.")
@click.option("--out", required=True, metavar="FILE", help="A .csv or .parquet file for all results so far.")
@click.option("--preset", type=click.Choice(["default", "paper", "muenl"]), default="default", help="The method.")
@click.option("--batch-size", type=click.IntRange(1), default=200, help="Bags to score before learning from them.")
@click.option("--ignore-labels", is_flag=True, help="Don't learn from true labels in INPUT.")
@options.top
@options.report
@options.seed
@options.overwrite("ranking or report that this stream didn't write")
@options.reads_data
@options.runs_on_dask
def stream(
    train: str,
    source: str,
    state: str,
    out: str,
    preset: str,
    batch_size: int,
    ignore_labels: bool,
    top: int,
    report: str | None,
    seed: int,
    overwrite: bool,
    reading: dict[str, Any],
) -> None:
    """Label INPUT with a model of TRAIN, and discover the labels that it lacks.

    INPUT is a file, a store or a folder of batch files. Run the command again to take only what is new.
    """
    from daskmiml.workflows.page import report_output
    from daskmiml.workflows.stream_run import Report, Run

    page = Report(report_output(report, overwrite=overwrite), _render_report) if report else None
    make = dm.MuPND if preset == "default" else getattr(dm.MuPND, preset)
    run = Run(
        state=state,
        out=out,
        batch_size=batch_size,
        top=top,
        use_labels=not ignore_labels,
        reading=reading,
        tell=tell,
        say=say,
        overwrite=overwrite,
        report=page,
    )
    model, n_taken = run.follow(make(random_state=seed), train, source)
    found = counted(len(model.discoveries_), "discovered label")
    say(f"Took {counted(n_taken, 'new bag')}; the stream has {model.n_seen_:,}, and {found}")
    if model.n_seen_:
        say(f"The results are in {out}")


def _render_report(model: "MuPND", tables: Any) -> bytes:
    from daskmiml.workflows.page import render
    from daskmiml.workflows.stream_report import stream_novelty, stream_sections

    sections = stream_sections(*stream_novelty(tables), model.discoveries_)
    return render(f"A stream of {counted(model.n_seen_, 'bag')}", sections)


def tell(model: "MuPND", result: "BatchResult") -> None:
    for name in result.discovered:
        found = model.discoveries_[name]
        typical = some(found.typical_ids[:3])
        say(f"Discovered {name} after {found.appeared:,} bags, in {found.support:,} such as {typical}")
    for name, factor in result.drift.items():
        say(f"Drift after {model.n_seen_:,} bags: {name} is {factor:.1f} times as common as in training")


@click.command()
@click.argument("state", metavar="DIR")
@click.option("--rename", nargs=2, multiple=True, metavar="LABEL NAME", help="Give a discovered label a name.")
@click.option("--merge", nargs=2, multiple=True, metavar="LABEL INTO", help="Make it part of another label.")
@click.option("--reject", multiple=True, metavar="LABEL", help="Drop it, for good.")
@click.option("--export", metavar="FILE", help="Write the stream's labels as a label file, for --labels.")
@click.option("--training", metavar="TRAIN", help="Put these true labels in that file too.")
@options.overwrite("label file")
@options.as_json
def labels(
    state: str,
    rename: Any,
    merge: Any,
    reject: Any,
    export: str | None,
    training: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """List, rename, merge, reject and export the labels that a stream has discovered."""
    from daskmiml.workflows.stream_run import editing, load_checkpoint

    if training and not export:
        raise click.UsageError("--training needs --export")
    if rename or merge or reject:
        with editing(state) as model:
            for pair in rename:
                model.rename(*pair)
            for pair in merge:
                model.merge(*pair)
            for label in reject:
                model.reject(label)
    model = load_checkpoint(state).model
    count = export and model.export_labels(export, dm.read(training) if training else None, overwrite=overwrite)
    if as_json:
        print_json({name: found._asdict() for name, found in model.discoveries_.items()})
        return
    rows = [
        (name, f"{d.appeared:,}", f"{d.support:,}", ", ".join(d.typical_ids[:5]))
        for name, d in model.discoveries_.items()
    ]
    if rows:
        print_table([("label", "after bags", "support", "typical bags"), *rows])
    else:
        say("No label has been discovered")
    if count:
        say(f"Wrote the labels of {counted(count, 'bag')} to {export}")
