"""The manifold of style codes: its clusters, its picture and a geodesic across it (the paper's IV-D)."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import sparse
from scipy.interpolate import make_interp_spline
from torch import Tensor

from engine.mdgan.header import Floats
from engine.mdgan.model import Model
from trainer.mdgan.extras import extra

NEIGHBOURS, MINIMUM_DISTANCE = 5, 0.2  # the paper's settings of UMAP
WALK_STEPS = 36


@dataclass(frozen=True)
class Walk:
    codes: Tensor  # (steps, style)
    places: Floats  # (steps, 2), in the picture


def sample_codes(model: Model, count: int, seed: int = 0) -> Tensor:
    """(domains, count, style)"""
    random = torch.Generator().manual_seed(seed)
    return torch.stack(
        [model.network.styles([one] * count, random).cpu() for one in range(len(model.header.domains))]
    )


def embed(codes: Tensor, seed: int = 0) -> Floats:
    """All domains' codes in one plane: (domains, count, 2)."""
    with warnings.catch_warnings():
        # Clusters that lie apart make a graph in several pieces, which is the result that is hoped for.
        warnings.filterwarnings("ignore", "Graph is not fully connected")
        warnings.filterwarnings("ignore", "compatibility_layout", FutureWarning)  # either layout will do
        reducer = extra("umap", "the picture of the manifold").UMAP(
            n_neighbors=NEIGHBOURS, min_dist=MINIMUM_DISTANCE, init="pca", random_state=seed, n_jobs=1
        )
        places: Floats = reducer.fit_transform(codes.flatten(0, 1).numpy()).reshape(*codes.shape[:2], 2)
    return places


def separation(points: Tensor) -> float:
    """The share of the nearest neighbours of points (domains, count, width) that are of their own domain."""
    domains = torch.arange(len(points)).repeat_interleave(points.shape[1])
    return float((domains[_neighbours(points.flatten(0, 1))[1]] == domains[:, None]).float().mean())


def geodesic(codes: Tensor, places: Floats, steps: int = WALK_STEPS) -> Walk:
    """Even steps along the shortest chain of neighbouring codes from end to end of a cluster's picture."""
    lengths, nearest = _neighbours(codes)
    starts = np.arange(0, nearest.numel() + 1, nearest.shape[1])
    weights = lengths.flatten().numpy() + 1e-12  # a zero would be no edge
    graph = sparse.csr_array((weights, nearest.flatten().numpy(), starts), shape=(len(codes), len(codes)))
    pieces = sparse.csgraph.connected_components(graph, directed=False)[1]
    inside = np.flatnonzero(pieces == np.bincount(pieces).argmax())
    centred = places[inside] - places[inside].mean(0)
    order = inside[np.argsort(centred @ np.linalg.svd(centred, full_matrices=False).Vh[0])]
    start, end = order[len(order) // 100], order[-1 - len(order) // 100]  # UMAP flings a few codes far out
    distances, previous = (
        found[0] for found in sparse.csgraph.dijkstra(graph, False, [int(end)], return_predecessors=True)
    )
    chain = [start]
    while chain[-1] != end:
        chain.append(previous[chain[-1]])
    along = distances[start] - distances[chain]

    def spread(points: NDArray[np.floating]) -> Floats:
        return make_interp_spline(along, points[chain], k=1)(np.linspace(0, along[-1], steps)).astype(
            np.float32
        )

    return Walk(torch.from_numpy(spread(codes.numpy())), spread(places))


def picture(names: list[str], places: Floats, walk: Walk) -> Figure:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, own in zip(names, places, strict=True):
        axes.plot(*own.T, ".", markersize=1, label=name)
    axes.plot(*walk.places.T, "k.-", markersize=1.5, linewidth=0.8, label="walk")
    for step in (0, len(walk.places) - 1):
        axes.annotate(str(step + 1), tuple(walk.places[step]), weight="bold")
    axes.set(xticks=[], yticks=[], title=f"UMAP of {places.shape[1]:,} style codes from each cluster")
    figure.legend(loc="outside right center", markerscale=8)
    return figure


def _neighbours(points: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices of each point's nearest others."""
    found = []
    for start in range(0, len(points), 1000):
        distances = torch.cdist(points[start : start + 1000], points)
        distances.diagonal(start).fill_(torch.inf)
        found.append(distances.topk(NEIGHBOURS, largest=False))
    return torch.cat([one.values for one in found]), torch.cat([one.indices for one in found])
