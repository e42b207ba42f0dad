"""Finding the nearest of many unit vectors without comparing every pair."""

import torch
from torch import Tensor

# These were chosen by hand, with `studies/copy_detection.py`.
_CELLS_PER_VECTOR = 4
_MAX_UNINDEXED = 2000  # vectors
_MAX_PRODUCTS = 4_000_000  # this many similarities are held at once


class Index:
    """An inverted file: a query is compared only with the vectors that share its nearest pivot."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors
        cells = (
            max(1, round((_CELLS_PER_VECTOR * len(vectors)) ** 0.5))
            if len(vectors) > _MAX_UNINDEXED
            else 1
        )
        self.pivots = vectors[torch.linspace(0, len(vectors) - 1, cells).long()]
        homes = self._nearest_pivots(vectors, min(cells, _CELLS_PER_VECTOR))
        self.members = [rows // homes.shape[1] for rows in self._by_cell(homes.flatten())]

    def nearest(
        self, queries: Tensor, owners: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns each query's best similarity, or -2 if it has no match, and that vector's row.

        With the `owners` of the queries and of the vectors, no query matches its owner's vectors.
        """
        scores = torch.full((len(queries),), -2.0)
        rows = torch.zeros(len(queries), dtype=torch.long)
        cells = self._by_cell(self._nearest_pivots(queries, 1).flatten())
        for asking, members in zip(cells, self.members, strict=True):
            if not len(asking) or not len(members):
                continue
            for chunk in asking.split(1 + _MAX_PRODUCTS // len(members)):
                products = (queries[chunk] @ self.vectors[members].T).numpy()
                if owners:
                    products[owners[0][chunk, None].numpy() == owners[1][members].numpy()] = -2
                best = torch.from_numpy(products.argmax(1))  # NumPy's is several times quicker
                scores[chunk] = torch.from_numpy(products).gather(1, best[:, None])[:, 0]
                rows[chunk] = members[best]
        return scores, rows

    def _nearest_pivots(self, vectors: Tensor, count: int) -> Tensor:
        chunks = (chunk @ self.pivots.T for chunk in vectors.split(2048))
        if count == 1:
            return torch.cat([torch.from_numpy(chunk.numpy().argmax(1)) for chunk in chunks])[
                :, None
            ]
        return torch.cat([chunk.topk(count).indices for chunk in chunks])

    def _by_cell(self, cells: Tensor) -> tuple[Tensor, ...]:
        sizes = cells.bincount(minlength=len(self.pivots)).tolist()
        return tuple(cells.argsort(stable=True).split(sizes))


def best_distinct(scores: Tensor, rows: Tensor, count: int) -> Tensor:
    """Returns, for each line of matches, the columns of the best ones with different rows."""
    scores, columns = scores.clone(), []
    for _ in range(count):
        columns.append(scores.argmax(1, keepdim=True))
        scores[rows == rows.gather(1, columns[-1])] = -3
    return torch.cat(columns, 1)
