"""Synthetic pictures with the edges, shading and textures of photographs.

They are "dead leaves" (Matheron, 1975): shapes of all sizes that hide each other.
"""

import cv2
import numpy as np


def varied(photo, side, rng):
    """Return a square of a photograph, turned and shrunk, which also hides its own noise."""
    scale = rng.uniform(0.45, 0.9)
    small = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    angle = rng.choice([0, rng.uniform(0, 360)])
    centre = rng.uniform(0.2, 0.8, 2) * small.shape[1::-1]
    turn = cv2.getRotationMatrix2D(tuple(centre), angle, 1)
    turn[:, 2] += side / 2 - centre
    options = {"flags": cv2.INTER_LANCZOS4, "borderMode": cv2.BORDER_REFLECT}
    return np.atleast_3d(cv2.warpAffine(small, turn, (side, side), **options))


def cloud(side, rng, steepness=(0.6, 2.2)):
    """Return noise of variance 1 whose spectrum falls as a power, more so in one direction."""
    y, x = np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)
    angle, stretch = rng.uniform(0, np.pi), np.exp(rng.exponential(0.7))
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    gains = (np.hypot(along * stretch, across) + 0.01) ** -rng.uniform(*steepness)
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(side, side))) * gains)
    return (field - field.mean()) / field.std()


def stripes(side, rng):
    """Return one or two bent gratings, of variance 1."""
    y, x = np.mgrid[:side, :side]
    bend, period = cloud(side, rng, (3, 4)) * rng.exponential(3), 2.6 * 12 ** rng.random() ** 1.5
    angle, waves = rng.choice([0, rng.uniform(0, np.pi)], p=[0.2, 0.8]), 0
    for turn in angle + np.pi / 2 * np.arange(rng.choice([1, 1, 2])):
        phase = (x * np.cos(turn) + y * np.sin(turn) + bend) * 2 * np.pi / period
        waves = waves + np.tanh((np.sin(phase) + rng.uniform(-0.7, 0.7)) * period / 5)
    return (waves - waves.mean()) / waves.std()


def surfaces(photos, side, rng, count=400):
    """Return what leaves are painted with: textures about 0, with a little colour of their own."""

    def one(kind):
        if kind == "photo":
            piece = varied(photos[rng.integers(len(photos))], side, rng)
            return (piece - piece.mean((0, 1))) * np.ones(3)
        field = stripes(side, rng) if kind == "stripes" else cloud(side, rng)
        tint = cloud(side, rng, (1.5, 2.5))[..., None] * rng.normal(0, 0.25, 3)
        return 0.1 * (field[..., None] * rng.normal(1, 0.2, 3) + tint)

    kinds = rng.choice(["photo", "cloud", "stripes"], count, p=[0.4, 0.38, 0.22])
    return [one(kind).astype(np.float32) for kind in kinds]


def leaf(radius, rng):
    """Return the opacity of an ellipse, a polygon, a bar or a stroke, in a square."""
    side = 2 * int(radius) + 3
    mask, kind = np.zeros((3 * side, 3 * side), np.uint8), rng.random()
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)], p=[0.15, 0.15, 0.7])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    steps = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    if kind < 0.4:
        lobes = sum(
            rng.normal(0, 0.12 / k) * np.cos(k * steps + rng.random() * 7) for k in (2, 3, 7)
        )
        points = np.c_[np.cos(steps), np.sin(steps) * rng.uniform(0.3, 1)] * (0.85 + lobes[:, None])
    elif kind < 0.6:
        corners = np.sort(rng.choice(steps, rng.integers(3, 8), replace=False))
        points = np.c_[np.cos(corners), np.sin(corners)]
    elif kind < 0.82:
        points = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) * [0.7, 0.7 * 30 ** -rng.random()]
    else:
        points = np.c_[steps / np.pi - 1, np.sin(steps * rng.random()) * rng.normal(0, 0.25)]
    outline = [np.rint((points @ turn * radius + side / 2) * 3).astype(np.int32)]
    if kind < 0.82:
        cv2.fillPoly(mask, outline, 255)
    else:
        cv2.polylines(mask, outline, False, 255, int(rng.integers(2, 12)))
    opacity = cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA) / np.float32(255)
    return cv2.GaussianBlur(opacity, (0, 0), 0.25 + rng.exponential(0.25))[..., None]


def scene(photos, textures, side, rng):
    """Return a picture of leaves, in the colours of a photograph."""
    palette = photos[rng.integers(len(photos))]
    palette = palette.reshape(-1, np.atleast_3d(palette).shape[2])
    least, clutter = 2 * 8 ** rng.random(), rng.uniform(0.3, 1.2)
    radii = [4.0 * side, *np.minimum(least / rng.random(int(1500 / least**1.3)) ** 0.8, side)]
    picture = np.zeros((side, side, 3), np.float32)
    for number, radius in enumerate(radii):
        opacity = leaf(radius, rng) if number else np.ones((side, side, 1), np.float32)
        corner = rng.integers(side, size=2) - len(opacity) // 2 if number else np.zeros(2, int)
        (top, left), (bottom, right) = corner.clip(0), (corner + len(opacity)).clip(max=side)
        opacity = opacity[
            top - corner[0] : bottom - corner[0], left - corner[1] : right - corner[1]
        ]
        texture = textures[rng.integers(len(textures))][top:bottom, left:right]
        colour = palette[rng.integers(len(palette))] + rng.normal(0, 0.025, 3)
        paint = texture * np.float32(min(rng.exponential(0.6) * clutter, 1.6)) + colour
        picture[top:bottom, left:right] += opacity * (paint - picture[top:bottom, left:right])
    if rng.random() < 0.25:  # Out of focus.
        picture = cv2.GaussianBlur(picture, (0, 0), 0.4 + rng.exponential(0.6))
    return picture.clip(0, 1)
