"""Commands that fit a ranker and list its results."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import daskmiml as dm
from daskmiml.cli import options
from daskmiml.cli.console import say
from daskmiml.cli.options import Command
from daskmiml.cli.stream import predict_with_a_stream
from daskmiml.errors import InputError, counted

if TYPE_CHECKING:
    from daskmiml.data.bags import Bags
    from daskmiml.estimators.ranker import Ranker
    from daskmiml.workflows.listing import Listing

METHODS: dict[str, Callable[..., "Ranker"]] = {
    "automiml": lambda seed, **_: dm.AutoMIML(random_state=seed),
    "markov": lambda seed, **search: dm.MarkovMIML(random_state=seed, **search),
    "paper": lambda seed, **search: dm.MarkovMIML.paper(random_state=seed, **search),
    "mimlsvm": lambda seed, **_: dm.baselines.MIMLSVM(random_state=seed),
    "mimlknn": lambda seed, **_: dm.baselines.MIMLkNN(random_state=seed),
    "mimlboost": lambda seed, **_: dm.baselines.MIMLBoost(random_state=seed),
    "m3miml": lambda seed, **_: dm.baselines.M3MIML(random_state=seed),
}
searches = options.gathered(
    "search",
    click.option(
        "--search", type=click.Choice(["auto", "exact", "approximate"]), default="auto", help="For the walks."
    ),
    click.option("--recall", default=0.95, help="The share of true neighbours that an approximate search must find."),
)
method = click.option("--method", type=click.Choice(list(METHODS)), default="automiml", help="The ranker.")


def lists_results(command: Command) -> Command:
    """Adds the options that shape a ranking, which the command gets as the dictionary `listing`."""
    return options.gathered(
        "listing",
        click.option("--out", required=True, metavar="FILE", help="A .csv or .parquet file for the ranking."),
        options.top,
        click.option("--per-label", type=click.IntRange(1), metavar="N", help="List each label's best N bags instead."),
        click.option("--per-bag", is_flag=True, help="Give each bag one row, with its predicted and its best labels."),
        click.option(
            "--precision",
            type=click.FloatRange(0, 1, min_open=True, max_open=True),
            metavar="SHARE",
            help="Predict only what can be accepted at this precision, such as 0.9, and mark the rest for review.",
        ),
        click.option("--key-instance", is_flag=True, help="Add the id of the instance that carries each label."),
        click.option(
            "--instances", metavar="FILE", help="Also write each instance's score for its bag's listed labels."
        ),
        options.report,
    )(command)


@click.command()
@click.argument("data")
@lists_results
@method
@searches
@click.option("--save-model", metavar="MODEL", help="Also save the fitted model there.")
@options.seed
@options.overwrite("result or model")
@options.reads_data
@options.runs_on_dask
@options.uses_scratch
def rank(
    data: str,
    listing: dict[str, Any],
    method: str,
    save_model: str | None,
    seed: int,
    overwrite: bool,
    search: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Rank the labels of every unlabelled bag in DATA."""
    ranking = _checked_listing(listing, overwrite)
    if save_model:
        _check_model_folder(save_model, overwrite)
    bags = options.read_data(data, reading)
    (rows,) = (~bags.labelled).nonzero()
    if len(rows) == 0:
        raise InputError(f"every bag in {data} is labelled, so there is none to rank; `evaluate` measures a model")
    model = _fit(bags, method, seed, search)
    _list(model, bags[rows], rows, lambda: f"{bags.digest()} {model!r}", ranking)
    if save_model:
        _save(model, save_model, overwrite)


@click.command()
@click.argument("data")
@click.option("--out", required=True, metavar="MODEL", help="A folder for the model.")
@method
@searches
@options.seed
@options.overwrite("model")
@options.reads_data
@options.runs_on_dask
@options.uses_scratch
def fit(
    data: str, out: str, method: str, seed: int, overwrite: bool, search: dict[str, Any], reading: dict[str, Any]
) -> None:
    """Fit a model on DATA and save it."""
    _check_model_folder(out, overwrite)
    _save(_fit(options.read_data(data, reading), method, seed, search), out, overwrite)


@click.command()
@click.argument("model")
@click.argument("data")
@lists_results
@options.overwrite("result")
@options.reads_data
@options.runs_on_dask
@options.uses_scratch
def predict(model: str, data: str, listing: dict[str, Any], overwrite: bool, reading: dict[str, Any]) -> None:
    """Rank the labels of every bag in DATA with a saved MODEL, which may be a stream's state folder."""
    from daskmiml.storage.paths import locate
    from daskmiml.storage.records import read_record

    ranking = _checked_listing(listing, overwrite)
    loaded = dm.load(model)
    if isinstance(loaded, dm.MuPND):
        predict_with_a_stream(loaded, data, listing, ranking, reading)
        return
    bags = options.read_data(data, reading, model=loaded)
    _list(loaded, bags, None, lambda: f"{bags.digest()} {read_record(locate(model))}", ranking)


def _checked_listing(given: dict[str, Any], overwrite: bool) -> "Listing":
    from daskmiml.workflows.listing import Listing

    return Listing.checked(**given, overwrite=overwrite)


def _check_model_folder(path: str, overwrite: bool) -> None:
    from daskmiml.storage.folders import check_destination

    check_destination(path, "model", overwrite=overwrite)


def _fit(bags: "Bags", method: str, seed: int, search: dict[str, Any]) -> "Ranker":
    from daskmiml.data.workspace import Workspace
    from daskmiml.estimators.ranker import fit_in

    # The model ends with the command, so it needs no copy of the bags or of its scratch files.
    model = METHODS[method](seed, **search)
    fit_in(model, Workspace(bags), bags.labels)
    say(f"Fitted on {bags.summary()}")
    say(f"Chose {model.summary()}")
    return model


def _list(model: "Ranker", bags: "Bags", fitted_rows: Any, job: Callable[[], str], listing: "Listing") -> None:
    from daskmiml.workflows.listing import write_listing

    notes = write_listing(model, bags, fitted_rows, listing, job)
    say(f"Ranked the labels of {counted(len(bags), 'bag')} into {listing.out.path}")
    if listing.instances:
        say(f"Wrote their instances' scores into {listing.instances.path}")
    if listing.report:
        say(f"Wrote the report {listing.report.path}")
    for note in notes:
        say(note)


def _save(model: "Ranker", path: str, overwrite: bool) -> None:
    say(f"Saved the model ({model.save(path, overwrite=overwrite) / 1e6:,.1f} MB) in {path}")
