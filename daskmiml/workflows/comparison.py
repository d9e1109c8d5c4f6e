"""The result of comparing methods, and how it is shown."""

from daskmiml.display import Display
from daskmiml.workflows.evaluation import Evaluation
from daskmiml.workflows.evaluation_tables import BASELINE_TEXT, folds_table, with_baseline


class Comparison(dict[str, Evaluation]):
    """Each method's `Evaluation` on the same folds, by its name. It is a dictionary that prints as a table."""

    def __repr__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().html()

    def _display(self) -> Display:
        if not self:
            return Display("No method was compared")
        first = next(iter(self.values()))
        title = f"Mean ± s.d. over {len(first.folds)} folds"
        if first.grouping.by:
            title += f", grouped by {' and '.join(first.grouping.by)}"
        notes = first.remarks
        if first.baseline is not None:
            notes.append(BASELINE_TEXT)
        return Display(title, [folds_table(with_baseline(self))], notes)
