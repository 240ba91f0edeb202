"""Values that differ between worlds on a row that they all share, such as the friction of a common floor."""

from typing import NamedTuple

import numpy as np

from kinestage.spatial import Arr


class SharedValues(NamedTuple):
    """The per-world values of some shared rows of one column.

    The column itself has one entry for each such row. It is set to a mark, one rounding step from the value that it
    had, so that any later write to it shows, and then counts for all worlds.

    Attributes:
        rows: The rows, ascending, (n,).
        marks: What the column holds while `values` apply, (n, ...).
        values: (worlds, n, ...).
    """

    rows: Arr
    marks: Arr
    values: Arr

    def standing(self, column: Arr) -> Arr:
        """Return which of the rows have not been written since, (n,)."""
        return np.asarray((column[self.rows] == self.marks).all(tuple(range(1, column.ndim))))

    def apply(self, column: Arr, rows: Arr, worlds: Arr, plain: Arr) -> Arr:
        """Return `plain`, the column's entries at `rows` as (1 or worlds, len(rows), ...), with each world's own."""
        standing = self.standing(column)
        _, places, own = np.intersect1d(rows, self.rows[standing], return_indices=True)
        result = np.array(np.broadcast_to(plain, (len(worlds), *plain.shape[1:])))
        result[:, places] = self.values[worlds][:, standing][:, own]
        return result


def set_shared(
    known: SharedValues | None, column: Arr, rows: Arr, worlds: Arr, world_count: int, values: Arr
) -> SharedValues:
    """Give some worlds their own `values`, (worlds, len(rows), ...), on shared rows of a column."""
    if known is None or not np.isin(rows, known.rows).all() or not known.standing(column).all():
        every_world, all_rows = np.arange(world_count), np.union1d(rows, known.rows if known else rows)
        table = np.repeat(column[None, all_rows], world_count, 0)
        table = known.apply(column, all_rows, every_world, table) if known else table
        column[all_rows] = np.nextafter(column[all_rows], np.inf)
        known = SharedValues(all_rows, column[all_rows], table)
    known.values[worlds[:, None], np.searchsorted(known.rows, rows)] = values
    return known
