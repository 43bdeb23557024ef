"""Commands from picture files to picture files: denoising, and heat maps."""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fewfire import images
from fewfire.data.heat import tinted
from fewfire.errors import FewfireError
from fewfire.files.content import Content
from fewfire.io import formats
from fewfire.io.atomic import PathLike, require_writable
from fewfire.io.matrices import Array
from fewfire.io.pictures import stacks
from fewfire.io.pictures.files import read_pages, require_holds, write_pages, write_picture
from fewfire.io.pictures.pages import Pages
from fewfire.log import briefly, say
from fewfire.model import file
from fewfire.model.denoiser import Restorer, described
from fewfire.model.inspector import Inspector, score_of, spread
from fewfire.model.model import Model
from fewfire.settings import ImageDenoiserSettings
from fewfire.training import denoiser
from fewfire.training.train import Keep


def trained_denoiser(
    s: ImageDenoiserSettings, found: list[Path], checkpoint: PathLike | None = None, keep: Keep = id
) -> Model:
    return denoiser.fit(s, len(found), lambda i: read_pages(found[i]), checkpoint, keep)


def denoise_alone(
    s: ImageDenoiserSettings, data: PathLike, out: Path, save: PathLike | None
) -> None:
    """Learn from the noisy pictures themselves, and restore them."""
    targets, read = _targets(data, out), lru_cache(1)(read_pages)
    sources = list(targets)
    require_holds(targets[sources[0]], read(sources[0]))
    model = denoiser.fit(s, len(sources), lambda number: read(sources[number]))
    if save:
        file.save(model, save)
        say(f"Wrote {save}.")
    _restore(model, targets, out, read)


def denoise(model: Model, data: PathLike, out: Path) -> None:
    _restore(model, _targets(data, out), out, read_pages)


def _targets(data: PathLike, out: Path) -> dict[Path, Path]:
    stacks.warn_of_others(data)
    found = stacks.pictures_at(data)
    if Path(data).is_file() and not out.is_dir():
        formats.require_format(out, formats.PICTURES)
        require_writable(out)
        return {found[0]: out}
    if formats.suffix_of(out) in formats.PICTURES and not out.is_dir():
        raise FewfireError(f"{data} may hold several pictures, so -o must name a folder.")
    return dict(zip(found, _mirrored(found, out), strict=True))


def _mirrored(found: list[Path], out: Path) -> list[Path]:
    root = Path(os.path.commonpath([path.parent for path in found]))
    targets = [out / path.relative_to(root) for path in found]
    if set(map(os.path.realpath, targets)) & set(map(os.path.realpath, found)):
        raise FewfireError(f"{out} holds the input pictures. Choose another folder.")
    return targets


def _restore(
    model: Model, targets: dict[Path, Path], out: Path, read: Callable[[Path], list[Pages]]
) -> None:
    def announced(names: Iterator[str], pages: Array) -> Callable[[Array], Array]:
        if isinstance(restore := images.denoiser(model, pages), Restorer):
            low, high = (briefly(float(f"{end:.4g}")) for end in restore.extent)
            say(f"{next(names)}: values from {low} to {high}. Noise: {described(restore.grains)}.")
        return restore

    for source, target in targets.items():
        require_holds(target, content := read(source))
        n_parts = sum(len(pages.bands) for pages in content)
        names = (f"{source}{f', part {number + 1}' * (n_parts > 1)}" for number in range(n_parts))
        restored = [pages.mapped(partial(announced, names)) for pages in content]
        target.parent.mkdir(parents=True, exist_ok=True)
        write_pages(target, restored)
    say(f"Wrote {out}.")


def scorer(
    model: Inspector, content: Content, data: PathLike, folder: PathLike | None
) -> Callable[[Any], Array]:
    """Return the function that scores each batch of the pictures, and writes any heat maps."""
    count, pages = content.rows.shape[0], list(content.pages)
    paths = iter(_map_paths(pages, count, data, Path(folder)) if folder else ())

    def score(picture: Array) -> float:
        oddness = model.oddness(picture)
        if folder:
            (path := next(paths)).parent.mkdir(parents=True, exist_ok=True)
            write_picture(path, tinted(picture, spread(oddness, picture.shape) / -model.threshold))
        return score_of(oddness)

    return lambda rows: np.array(list(map(score, model.pictures_in(rows))))


def _map_paths(
    pages: list[tuple[Path, int]], count: int, data: PathLike, folder: Path
) -> list[Path]:
    """Return where each picture's heat map goes. An array's pictures are numbered from 0."""
    if not pages:
        return [folder / f"{number}.heat.png" for number in range(count)]
    if Path(data).is_dir() and folder.resolve().is_relative_to(Path(data).resolve()):
        raise FewfireError(f"{folder} would become a part of {data}. Choose another folder.")
    has_stacks = any(page > 1 for _, page in pages)
    return [
        path.with_name(f"{path.name}{f'.{page}' * has_stacks}.heat.png")
        for path, (_, page) in zip(_mirrored([it for it, _ in pages], folder), pages, strict=True)
    ]
