"""Groups the DOFs into equal tiles, so that matrices can be factored by short loops that keep the tree's sparsity."""

from collections.abc import Iterable, Sequence

from kinestage.fused.algebra import Row
from kinestage.jit import Real

MAX_TILES = 63  # a set of tiles is the bits of one signed 64-bit integer


class Tiling:
    """Tiles of `size` DOFs, padded where a branch ends. The tiles form a tree as the DOFs do.

    Attributes:
        count: The number of tiles.
        length: The length of a padded vector.
        dofs: The DOFs of each tile.
        place: The index of each DOF in a padded vector.
        ancestors: For each tile, the set of tiles nearer its root.
    """

    def __init__(self, dof_parentid: Sequence[int], size: int) -> None:
        self.size = size
        self.dofs: list[list[int]] = []
        self.place: list[int] = []
        self.ancestors: list[int] = []
        for dof, parent in enumerate(dof_parentid):
            tile = self.dofs[-1] if self.dofs else []
            # A DOF fits if it brings no ancestors that the tile lacks.
            if not (0 < len(tile) < size and parent >= 0 and (parent in tile or parent == dof_parentid[tile[0]])):
                self.dofs.append(tile := [])
                above = self.place[parent] // size if parent >= 0 else None
                self.ancestors.append(0 if above is None else self.ancestors[above] | 1 << above)
            self.place.append((len(self.dofs) - 1) * size + len(tile))
            tile.append(dof)
        self.count = len(self.dofs)
        self.length = self.count * size

    @classmethod
    def best(cls, dof_parentid: Sequence[int]) -> "Tiling | None":
        """Return the tiling that factors quickest, or None if each has too many tiles."""
        options = [cls(dof_parentid, size) for size in range(1, 7)]
        return min((option for option in options if option.count <= MAX_TILES), key=cls.work, default=None)

    def work(self) -> float:
        """Return a rough count of the processor cycles that one factorisation takes."""
        depths = [ancestors.bit_count() for ancestors in self.ancestors]
        per_tile = self.size**3 / 2 + self.size**2 + 12
        return sum((depth + 1) * (depth + 2) / 2 * per_tile + 20 * self.size for depth in depths)

    def tiles_of(self, dofs: Iterable[int]) -> int:
        """Return the set of tiles that hold some of `dofs`."""
        return sum({1 << self.place[dof] // self.size for dof in dofs})

    def pad(self, values: Sequence[Real] | Row) -> list[Real]:
        """Return a dense vector or a sparse row as a padded vector."""
        padded: list[Real] = [0.0] * self.length
        for dof, value in values.items() if isinstance(values, dict) else enumerate(values):
            padded[self.place[dof]] = value
        return padded
