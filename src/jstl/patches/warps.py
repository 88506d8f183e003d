"""Slightly turned, stretched and shifted copies of images, to make few labels go further."""

import numpy as np

MOST_COPIES = 8
# The turn in radians, the shear, the stretch of each axis, and the shift in sides of the image.
_EXTENTS = np.array([0.17, 0.12, 0.08, 0.08, 0.04, 0.04])


def default_copies(n_labeled: int) -> int:
    return MOST_COPIES if n_labeled <= 1250 else 4 if n_labeled <= 10_000 else 0


def warped(rows: np.ndarray, image_shape: tuple[int, ...], copy: int) -> np.ndarray:
    """Copy number `copy`, from zero, of the images that are the flat `rows`."""
    import scipy.linalg  # these are slow to import, and prediction never needs them
    import scipy.ndimage

    # Each copy has every change, with signs that are uncorrelated over eight and cancel over four.
    signs = scipy.linalg.hadamard(MOST_COPIES)[copy, [1, 6, 2, 7, 3, 5]]
    turn, shear, *stretch, down, across = _EXTENTS * signs
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    matrix = rotation @ np.array([[1, 0], [shear, 1]]) @ np.diag(np.exp(stretch))
    sides = np.array(image_shape[:2])
    centre = (sides - 1) / 2
    offset = centre - matrix @ centre + sides * (down, across)
    planes = np.moveaxis(rows.reshape(len(rows), *sides, -1), 3, 1)
    moved = np.empty_like(planes)
    for plane in np.ndindex(planes.shape[:2]):
        scipy.ndimage.affine_transform(
            planes[plane], matrix, offset, output=moved[plane], order=1, mode="nearest"
        )
    return np.moveaxis(moved, 1, 3).reshape(rows.shape)
