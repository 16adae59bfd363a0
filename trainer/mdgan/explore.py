"""Pictures of a model's manifold, and of a walk through one of its clusters."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from engine.errors import DicomnodeError
from engine.mdgan.grid import Volume
from engine.mdgan.model import Model
from engine.mdgan.synthesis import working_maps
from trainer.mdgan import manifold, pictures
from trainer.mdgan.digits import CLASSES, ask_for
from trainer.mdgan.measures import in_style, telling_slices
from trainer.mdgan.shapes import deform
from trainer.report.page import Page, Pixels, grey

CODES, DIGIT_CLUSTER_CODES = 10_000, 5_000
SHOWN_STEPS = (1, 9, 16, 27, 36)  # those of the paper's figure 7
SEEDS = 16


def explore(
    model: Model,
    out: Path,
    labels: Volume | None = None,
    domain: str | None = None,
    *,
    codes: int | None = None,
    seed: int = 0,
) -> Path:
    """Write manifold.png, walk.png, walk.gif, walk.npy and a page of them into ``out``. Returns the page."""
    header = model.header
    names = [one.name for one in header.domains]
    usual = next((one.name for one in header.domains if one.modality == "MR"), names[-1])
    number, render = model.domain_number(domain or usual), _renderer(model, labels, seed)
    out.mkdir(parents=True, exist_ok=True)
    count = codes or (DIGIT_CLUSTER_CODES if header.architecture.source == "seed" else CODES)
    sampled = manifold.sample_codes(model, count, seed)
    places = manifold.embed(sampled, seed)
    walk = manifold.geodesic(sampled[number], places[number])
    frames = [render(code.to(model.network.device)) for code in walk.codes]
    columns = [pictures.shades(frame) for frame in frames]

    figure = manifold.picture(names, places, walk)
    figure.savefig(out / "manifold.png", dpi=100)
    pictures.save(pictures.sheet(list(zip(*columns, strict=True))), out / "walk.png")
    pictures.animate([pictures.sheet([column]) for column in columns], out / "walk.gif")
    np.save(out / "walk.npy", walk.codes.numpy())

    page = Page("MDGAN's manifold", f"Model {model.hash[:12]}")
    page.notice("Every image on this page is synthetic.")
    page.section("Clusters")
    page.figure(figure)
    if len(names) > 1:
        share = manifold.separation(torch.from_numpy(places))
        page.text(f"In this picture, {share:.2%} of a code's five nearest neighbours are of its own cluster.")
    page.section(f"A walk through the cluster {names[number]}")
    shown = [(f"step {step}", pictures.sheet([[tile] for tile in columns[step - 1]])) for step in SHOWN_STEPS]
    change = grey((frames[-1] - frames[0]).flatten(0, 2).cpu().numpy(), -1, 1)
    page.pictures(
        [*shown, ("last minus first", change)], f"All {len(frames)} steps are in walk.png and walk.gif."
    )
    if header.architecture.source == "seed":
        _seeds_and_styles(model, sampled, number, seed, page, out)
    return page.write(out / "manifold.html")


def _renderer(model: Model, labels: Volume | None, seed: int) -> Callable[[Tensor], Tensor]:
    """What to draw in each style: two slices and a deformed one, or ten digits."""
    if labels is not None:
        plain, bent = (working_maps(one, model)[1] for one in (labels, deform(labels, seed)))
        maps = torch.cat([telling_slices(plain, 2), telling_slices(bent, 1)])
        return lambda style: in_style(model, maps, style, seed)
    if model.header.architecture.source == "map":
        raise DicomnodeError("this model draws from label maps; expected one for the walk to be shown on")
    sources = _digit_sources(model, CLASSES, seed)
    return lambda style: model.network(sources, style[None], torch.Generator().manual_seed(seed))


def _digit_sources(model: Model, count: int, seed: int) -> Tensor:
    return ask_for(torch.arange(count), model.header.architecture, np.random.default_rng(seed))[0]


def _seeds_and_styles(model: Model, codes: Tensor, number: int, seed: int, page: Page, out: Path) -> None:
    """The paper's figures 13 and 14."""
    seeds, codes = _digit_sources(model, SEEDS, seed), codes.to(model.network.device)

    def drawn(sources: Tensor, styles: Tensor) -> list[Pixels]:
        return pictures.shades(model.network(sources, styles, torch.Generator().manual_seed(seed)))

    by_seed = pictures.sheet([drawn(seeds, own[:1]) for own in codes])
    by_style = pictures.sheet([drawn(seeds[:1], some) for some in torch.split(codes[number, :100], 10)])
    pictures.save(by_seed, out / "seeds.png")
    pictures.save(by_style, out / "styles.png")
    page.section("Seeds and styles")
    page.pictures([("a seed to a column, a cluster to a row", by_seed), ("one seed, many codes", by_style)])
