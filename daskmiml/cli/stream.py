"""Commands that follow a stream and curate what it discovers."""

from typing import TYPE_CHECKING, Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import print_json, print_table, say
from daskmiml.errors import counted

if TYPE_CHECKING:
    from daskmiml.discovery.names import Discovery
    from daskmiml.estimators.mupnd import BatchResult, MuPND
    from daskmiml.workflows.listing import Listing

# Typical bags that are shown: few while a stream runs, and more for someone who has sat down to name its labels.
ANNOUNCED_BAGS = 3
LISTED_BAGS = 5
PREDICT_OPTIONS = ("out", "top", "per_label", "report")  # the others need a ranker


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
@options.as_json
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
    as_json: bool,
    reading: dict[str, Any],
) -> None:
    """Label INPUT with a model of TRAIN, and discover the labels that it lacks.

    INPUT is a file, a store or a folder of batch files. Run the command again to take only what is new.
    """
    from daskmiml.workflows.page import report_output
    from daskmiml.workflows.stream_run import Run

    notes: list[str] = []
    make = dm.MuPND if preset == "default" else getattr(dm.MuPND, preset)
    run = Run(
        state=state,
        out=out,
        batch_size=batch_size,
        top=top,
        use_labels=not ignore_labels,
        reading=reading,
        tell=(lambda _model, _result: None) if as_json else tell,
        say=notes.append if as_json else say,
        overwrite=overwrite,
        report=report_output(report, overwrite=overwrite) if report else None,
    )
    model, n_taken = run.follow(make(random_state=seed), train, source)
    if as_json:
        counts = {"n_taken": n_taken, "n_seen": model.n_seen_}
        print_json({**counts, "topics": _topics(model), "drift": model.drift_, "shift": model.shift_, "notes": notes})
        return
    _say_shift(model)
    found = counted(len(model.discoveries_), "discovered label")
    themes = f", besides {counted(len(model.themes_), 'theme')}" if model.themes_ else ""
    say(f"Took {counted(n_taken, 'new bag')}; the stream has {model.n_seen_:,}, and {found}{themes}")
    if model.n_seen_:
        say(f"The results are in {out}")


def tell(model: "MuPND", result: "BatchResult") -> None:
    """What a batch has led to."""
    from daskmiml.workflows.stream_wording import drift_sentence

    for name in result.discovered:
        _describe(f"Discovered {name}", model.discoveries_[name], ANNOUNCED_BAGS)
    for name in result.themes:
        _describe(f"Noticed {name}", model.themes_[name], ANNOUNCED_BAGS)
    for name, factor in result.drift.items():
        say(f"Drift after {model.n_seen_:,} bags: {drift_sentence(name, factor)}")


def _describe(heading: str, found: "Discovery", n_bags: int) -> None:
    from daskmiml.workflows.stream_wording import examples_of, facts_of, one_line, summary_of

    say(f"{one_line(heading)}. {summary_of(found)}")
    rows = [[title, fact] for title, fact in facts_of(found).items()]
    examples = [f"{bag}: {text}" for bag, text in examples_of(found).items()]
    typical = examples[:n_bags] or [", ".join(found.typical_ids[:n_bags])]
    rows += [["" if place else "typical bags", one_line(line)] for place, line in enumerate(typical)]
    print_table([["", *row] for row in rows])  # an empty column indents them


def _say_shift(model: "MuPND") -> None:
    from daskmiml.workflows.stream_wording import shift_sentence

    if model.shift_:
        say(f"Drift: {shift_sentence(model.shift_)}")


def _topics(model: "MuPND") -> dict[str, dict[str, Any]]:
    """The discovered labels and then the themes, by name. Only a theme is `within` a label."""
    return {name: found._asdict() for name, found in (model.discoveries_ | model.themes_).items()}


@click.command()
@click.argument("state", metavar="DIR")
@click.option("--promote", multiple=True, metavar="THEME", help="Make a theme a label.")
@click.option("--rename", nargs=2, multiple=True, metavar="LABEL NAME", help="Name a discovered label or a theme.")
@click.option("--merge", nargs=2, multiple=True, metavar="LABEL INTO", help="Make it part of another label.")
@click.option("--reject", multiple=True, metavar="LABEL", help="Drop it, for good.")
@click.option("--export", metavar="FILE", help="Write the stream's labels as a label file, for --labels.")
@click.option("--training", metavar="TRAIN", help="Put these true labels in that file too.")
@options.overwrite("label file")
@options.as_json
def labels(
    state: str,
    promote: Any,
    rename: Any,
    merge: Any,
    reject: Any,
    export: str | None,
    training: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """List, promote, rename, merge, reject and export the labels and themes that a stream has found.

    Changes are made in that order, all or none. The next run of `stream` puts them in its earlier results too.
    """
    from daskmiml.workflows.stream_run import editing, load_checkpoint

    if training and not export:
        raise click.UsageError("--training needs --export")
    is_edited = promote or rename or merge or reject
    if is_edited:
        with editing(state) as model:
            for theme in promote:
                model.promote(theme)
            for pair in rename:
                model.rename(*pair)
            for pair in merge:
                model.merge(*pair)
            for label in reject:
                model.reject(label)
    model = load_checkpoint(state).model
    count = export and model.export_labels(export, dm.read(training) if training else None, overwrite=overwrite)
    if as_json:
        print_json(_topics(model))
        return
    if not model.discoveries_:
        say("No label has been discovered")
    for name, found in (model.discoveries_ | model.themes_).items():
        _describe(name, found, LISTED_BAGS)
        say()
    if is_edited:
        say("Run the stream again to renew its results; `daskmiml predict` tags earlier data with today's labels")
    if count:
        say(f"Wrote the labels of {counted(count, 'bag')} to {export}")


def predict_with_a_stream(
    model: "MuPND", data: str, given: dict[str, Any], listing: "Listing", reading: dict[str, Any]
) -> None:
    """`daskmiml predict` for a stream's model. `given` has the options that `listing` was made from."""
    from daskmiml.workflows.stream_tagging import write_tags

    parameters = click.get_current_context().params
    folders = {name: parameters[name] for name in ("scratch", "cache")}
    for name, value in (given | folders).items():
        if name not in PREDICT_OPTIONS and value is not None and value is not False:
            option = f"--{name.replace('_', '-')}"
            raise click.UsageError(f"{option} doesn't apply to a stream's model; it needs one from `daskmiml fit`")
    bags = options.read_without_embedding(data, reading, aloud=True, model=model)
    write_tags(model, bags, listing)
    say(f"Ranked the labels of {counted(len(bags), 'bag')} into {listing.out.path}")
    if listing.report:
        say(f"Wrote the report {listing.report.path}")
