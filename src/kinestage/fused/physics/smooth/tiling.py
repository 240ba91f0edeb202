"""Groups the DOFs into equal tiles, so that matrices can be factored by short loops that keep the tree's sparsity."""

from collections.abc import Iterable, Sequence

from kinestage.fused.physics.algebra import Row
from kinestage.jit import Real

MAX_TILES = 63  # a set of tiles is the bits of one signed 64-bit integer
_SPILLS = 1.6  # as measured: the product of two larger tiles does not fit in sixteen registers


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
        tiles: list[list[int]] = []
        depths: list[int] = []
        home: list[int] = []
        for dof, parent in enumerate(dof_parentid):
            tile = tiles[-1] if tiles else []
            # A DOF fits if it brings no ancestors that the tile lacks.
            if not (0 < len(tile) < size and parent >= 0 and (parent in tile or parent == dof_parentid[tile[0]])):
                tiles.append(tile := [])
                depths.append(depths[home[parent]] + 1 if parent >= 0 else 0)
            home.append(len(tiles) - 1)
            tile.append(dof)
        # In order of depth, neighbours belong to different limbs, so the processor can work on several at once.
        self.dofs = [tile for _, tile in sorted(zip(depths, tiles))]
        self.count, self.length = len(tiles), len(tiles) * size
        self.place = [0] * len(dof_parentid)
        self.ancestors: list[int] = []
        for index, tile in enumerate(self.dofs):
            self.place[tile[0] : tile[-1] + 1] = range(index * size, index * size + len(tile))
            above = self.place[parent] // size if (parent := dof_parentid[tile[0]]) >= 0 else None
            self.ancestors.append(0 if above is None else self.ancestors[above] | 1 << above)

    @classmethod
    def best(cls, dof_parentid: Sequence[int]) -> "Tiling | None":
        """Return the tiling that factors quickest, or None if each has too many tiles."""
        options = [cls(dof_parentid, size) for size in range(1, 7)]
        return min((option for option in options if option.count <= MAX_TILES), key=cls.work, default=None)

    def work(self) -> float:
        """Return a rough count of the processor cycles that one factorisation takes."""
        depths = [ancestors.bit_count() for ancestors in self.ancestors]
        per_tile = self.size**3 / 2 + self.size**2 + 12
        cycles = sum((depth + 1) * (depth + 2) / 2 * per_tile + 20 * self.size for depth in depths)
        return cycles * (_SPILLS if self.size > 2 else 1)

    def tiles_of(self, dofs: Iterable[int]) -> int:
        """Return the set of tiles that hold some of `dofs`."""
        return sum({1 << self.place[dof] // self.size for dof in dofs})

    def pad(self, values: Sequence[Real] | Row, padding: Real = 0.0) -> list[Real]:
        """Return a dense vector or a sparse row as a padded vector."""
        padded: list[Real] = [padding] * self.length
        for dof, value in values.items() if isinstance(values, dict) else enumerate(values):
            padded[self.place[dof]] = value
        return padded
