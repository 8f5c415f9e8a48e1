import numpy as np
import xarray as xr


def scattered(shapes, seed=0):
    """Each configuration at a random position, size and attitude."""
    rng = np.random.default_rng(seed)
    n, _, m = shapes.shape
    rotations = np.linalg.qr(rng.normal(size=(n, m, m)))[0]
    rotations[:, :, 0] *= np.linalg.det(rotations)[:, None]
    return shapes @ rotations * rng.uniform(0.5, 2, (n, 1, 1)) + rng.normal(size=(n, 1, m))


def specimens(n=20, k=8, m=3, noise=0.05, seed=0):
    """A template, and noisy copies of it."""
    rng = np.random.default_rng(seed)
    template = rng.normal(size=(k, m))
    return template, scattered(template + noise * rng.normal(size=(n, k, m)), seed)


def with_labels(x):
    n, k, m = x.shape
    coords = {
        "specimen": [f"s{i}" for i in range(n)],
        "landmark": [f"L{j}" for j in range(k)],
        "coordinate": list("xyzw"[:m]),
    }
    return xr.DataArray(x, coords)
