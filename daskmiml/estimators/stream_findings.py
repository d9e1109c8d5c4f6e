"""What a stream's model has found, and what a person does with that."""

from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from daskmiml.data.bags import Bags
from daskmiml.discovery.export import labelled_history, with_training
from daskmiml.discovery.learner import Learner
from daskmiml.discovery.names import Discovery
from daskmiml.display import Display
from daskmiml.errors import counted
from daskmiml.estimators.model import Model
from daskmiml.runtime.turns import in_turn
from daskmiml.storage.paths import PathLike


class StreamFindings(Model):
    """A base of `MuPND`."""

    _learner: Learner

    @property
    def label_names_(self) -> list[str]:  # type: ignore[override]
        """The labels, in the order of the scores' columns.

        Returns
        -------
        list of str
            The known labels, and then the discovered ones.
        """
        return self._fitted().names.labels()

    @property
    def discoveries_(self) -> dict[str, Discovery]:
        """The discovered labels, but for those that were rejected or have become part of a known label.

        Returns
        -------
        dict of str to Discovery
            By name: when each `appeared`, its `support`, `typical_ids`, `words`, `examples`, `overlap` and `origin`.
        """
        return self._fitted().names.discoveries()

    @property
    def themes_(self) -> dict[str, Discovery]:
        """The new clusters that lie inside one known label. They aren't labels until they are promoted.

        Returns
        -------
        dict of str to Discovery
            By name, as `discoveries_`; `within` is the known label.
        """
        return self._fitted().names.themes()

    @property
    def shift_(self) -> float:
        """How far all rows have moved together since the training. The model follows such a drift.

        Returns
        -------
        float
            In units of the training rows' spread; 0 unless it is sure.
        """
        shift = self._fitted().shift
        return 0.0 if shift is None else shift.size

    @property
    def drift_(self) -> dict[str, float]:
        """The known labels whose share of recent rows had clearly moved at the last review.

        Returns
        -------
        dict of str to float
            By name: the label's share of the stream over its share of the training.
        """
        return dict(self._fitted().drift)

    @property
    def n_seen_(self) -> int:
        """The length of the stream so far.

        Returns
        -------
        int
            The rows or bags, labelled or not, that have been processed since `fit`.
        """
        return self._fitted().n_seen

    @in_turn
    def rename(self, label: str, name: str) -> Self:
        """Give a discovered label, or a theme, a name.

        Parameters
        ----------
        label : str
            Its present name, such as "new-1".
        name : str
            Not blank, without "|", and no other label's.

        Returns
        -------
        self
        """
        self._fitted().names.rename(label, name)
        return self

    @in_turn
    def merge(self, label: str, into: str) -> Self:
        """Make a discovered label or a theme part of another label.

        Parameters
        ----------
        label : str
            The discovered label.
        into : str
            A known or discovered label, which from now on has the higher of the two scores.

        Returns
        -------
        self
        """
        self._fitted().names.merge(label, into)
        return self

    @in_turn
    def reject(self, label: str) -> Self:
        """Drop a discovered label or a theme. Its topic isn't discovered again.

        Parameters
        ----------
        label : str
            The discovered label.

        Returns
        -------
        self
        """
        self._fitted().names.reject(label)
        return self

    @in_turn
    def promote(self, theme: str) -> Self:
        """Make a theme a label, under the name that it has.

        Parameters
        ----------
        theme : str
            One of `themes_`.

        Returns
        -------
        self
        """
        self._fitted().names.promote(theme)
        return self

    def label_of_key(self, key: str) -> str | None:
        """Say what a column of an earlier result is called now, after any renames and merges.

        Parameters
        ----------
        key : str
            One of that result's `label_keys`.

        Returns
        -------
        str or None
            None if the label was rejected.
        """
        return self._fitted().names.label_of_key(key)

    @in_turn
    def export_labels(self, path: PathLike, training: Bags | None = None, *, overwrite: bool = False) -> int:
        """Write the remembered stream rows, model-labelled with every label that wasn't rejected.

        Parameters
        ----------
        path : str or path
            The label file to write, for `fit` and `rank`.
        training : Bags, optional
            Bags whose true labels go in the file too. Their ids must differ from the stream's.
        overwrite : bool
            Whether to replace a file that is there.

        Returns
        -------
        int
            The number of bags in the file.
        """
        from daskmiml.formats.output import write_label_file

        exported = labelled_history(self._fitted())
        if training is not None:
            exported = with_training(exported, training)
        write_label_file(exported.ids, exported.labels, path, overwrite=overwrite)
        return len(exported.ids)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = super().__repr__(N_CHAR_MAX)
        if not self.__sklearn_is_fitted__():
            return call
        found = f"{counted(len(self.discoveries_), 'label')} and {counted(len(self.themes_), 'theme')}"
        return f"<{call} after {counted(self.n_seen_, 'row')}; found {found}>"

    def _repr_html_(self) -> str | None:
        return self._repr_mimebundle_().get("text/html")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Notebooks ask for this first, and scikit-learn's would answer."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        table = [["found", "is", "rows", "words"]]
        for name, found in (self.discoveries_ | self.themes_).items():
            kind = "a label" if found.within is None else f"a theme of {found.within}"
            table.append([name, kind, f"{found.support:,}", ", ".join(found.words)])
        return {"text/plain": repr(self), "text/html": Display(repr(self).strip("<>"), [table]).html()}

    def _fitted(self) -> Learner:
        check_is_fitted(self)
        return self._learner
