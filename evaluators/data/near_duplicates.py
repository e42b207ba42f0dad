"""Finding the images that may be copies of one photo: saved again, mirrored, turned, cropped or
recoloured. Descriptors propose a few pairs for each image, and aligning a pair gives its distance.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evaluators.data.alignment import distances_when_aligned
from evaluators.data.descriptors import Descriptor, detail_of, distinct_thumbnails
from evaluators.data.neighbours import Index, best_distinct

# These were chosen by hand, with `studies/copy_detection.py`.
MAX_COPY_DISTANCE = 0.35
_DESCRIPTOR = Descriptor(15, scales=(1, 0.87, 0.76), max_shift=6)  # the wider image finds the other
_VIEWS = len(_DESCRIPTOR.views)
_PROPOSED, _ALIGNED = 12, 2  # pairs for each image
_MIN_CORRELATION = 0.55  # of a pair that is worth aligning
_MIN_CONTRAST = 3  # in bytes; a plainer thumbnail is blank, and says nothing of its photo
_ROUNDS = 4
_CHUNK, _BATCH = 2048, 256  # images
# Large data is first screened with its central views, which is several times quicker.
_MAX_UNSCREENED, _PROBED = 4000, 600  # images
_SCREEN_CORRELATION, _SCREEN_DISTANCE = 0.9, 0.08
_SURE_DISTANCE, _TELLING_SHARE = 0.04, 0.01


class Links(NamedTuple):
    pairs: NDArray[np.int64]  # each row holds two positions
    distances: NDArray[np.float32]  # 1 less the correlation of their detail, once aligned


def components(pairs: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """Returns a number for each of `count` items, which the items that the pairs join share."""
    from scipy.sparse import coo_array, csgraph  # it is slow to import, and workers never need it

    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)


def find_copies(thumbnails: NDArray[np.uint8]) -> Links:
    """Links each image to the nearest others, and each set of copies to the nearest outsiders."""
    images, sources, rows = distinct_thumbnails(thumbnails)
    is_blank = (images.amax((1, 2)) - images.amin((1, 2)) < _MIN_CONTRAST).numpy()
    positions = np.indices(rows.shape)[0]
    is_repeat = (sources[rows] != positions) & ~is_blank[rows]
    joins = np.column_stack([sources[rows][is_repeat], positions[is_repeat]])
    pairs, distances = [joins], [np.zeros(len(joins), np.float32)]

    search = _Search(images)
    asking, views = np.flatnonzero(~is_blank), _VIEWS
    for attempt in range(_ROUNDS):
        owners = components(joins, len(thumbnails))[sources]
        if attempt == 0 and len(thumbnails) > _MAX_UNSCREENED:
            asking, views = search.screened(asking, owners)
        links = search.links(asking, owners, views)
        pairs.append(sources[links.pairs])
        distances.append(links.distances)
        # As in Borůvka's algorithm, each set joins only its nearest, and then looks past it.
        order = np.argsort(links.distances, kind="stable")
        near = links.pairs[order[links.distances[order] < MAX_COPY_DISTANCE]]
        nearest = np.unique(owners[near], return_index=True)[1] // 2
        joins = np.concatenate([joins, sources[near[nearest]]])
        asking = np.unique(near)
    return Links(np.sort(np.concatenate(pairs), 1), np.concatenate(distances))


class _Search:
    """Compares the views of some thumbnails with the central view of every thumbnail."""

    def __init__(self, images: Tensor) -> None:
        self.images = images
        details = (detail_of(batch.float()) for batch in images.split(_BATCH))
        self.centres = torch.cat(
            [_DESCRIPTOR.coefficients(batch, 1)[:, :, 0] for batch in details], 2
        )
        self.index = Index(_DESCRIPTOR.invariants(self.centres).contiguous())

    def screened(
        self, asking: NDArray[np.int64], owners: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], int]:
        """Returns the thumbnails that are worth searching for, and how many of their views.

        The central view of those that have a close match will do, unless all the views find copies
        for a sample of the others, as they do in data that was augmented with crops.
        """
        links = self.links(asking, owners, 1, _SCREEN_CORRELATION)
        matched = np.unique(links.pairs[links.distances < _SCREEN_DISTANCE])
        others = np.setdiff1d(asking, matched)
        sample = others[:: 1 + len(others) // _PROBED]
        links = self.links(sample, owners, _VIEWS)
        missed = np.unique(links.pairs[links.distances < _SURE_DISTANCE, 0])
        return (asking, _VIEWS) if len(missed) > _TELLING_SHARE * len(sample) else (matched, 1)

    def links(
        self,
        asking: NDArray[np.int64],
        owners: NDArray[np.int64],
        views: int,
        min_correlation: float = _MIN_CORRELATION,
    ) -> Links:
        """Returns pairs of thumbnails of different owners, with the one that asked first."""
        pairs, distances = [torch.zeros(0, 2, dtype=torch.long)], [torch.zeros(0)]
        for first in range(0, len(asking), _CHUNK):
            chunk = torch.from_numpy(asking[first : first + _CHUNK])
            proposed, correlations, warps = self._propose(chunk, torch.from_numpy(owners), views)
            for batch in (correlations > min_correlation).nonzero()[:, 0].split(_BATCH):
                if len(batch):
                    ours, theirs = self.images[proposed[batch].T].float()
                    pairs.append(proposed[batch])
                    distances.append(distances_when_aligned(ours, theirs, warps[batch]))
        return Links(torch.cat(pairs).numpy(), torch.cat(distances).numpy())

    def _propose(self, asking: Tensor, owners: Tensor, views: int) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the likeliest pairs, their coarse correlations, and the maps that align them."""
        coefficients = _DESCRIPTOR.coefficients(detail_of(self.images[asking].float()), views)
        queries = torch.cat([_DESCRIPTOR.invariants(view) for view in coefficients.unbind(2)])
        scores, rows = self.index.nearest(queries, (owners[asking].repeat(views), owners))
        scores, best_views = scores.view(views, -1).T.topk(min(views, _PROPOSED))
        lines = torch.arange(len(asking))[:, None].expand_as(best_views)
        others = rows.view(views, -1)[best_views, lines]
        ours = coefficients[:, :, best_views, lines].flatten(2)
        theirs = self.centres[:, :, others.flatten()]
        correlations, warps = _DESCRIPTOR.best_warps(ours, theirs, best_views.flatten())
        correlations = correlations.view_as(scores).masked_fill(scores < -1, -1)
        columns = best_distinct(correlations, others, _ALIGNED)
        chosen = (columns + lines[:, :1] * others.shape[1]).unique()
        pairs = torch.stack([asking[lines.flatten()], others.flatten()], 1)
        return pairs[chosen], correlations.flatten()[chosen], warps[chosen]
