"""The geometry of the sphere."""

import numpy as np

import dasksphere as dsp
from benchmarks.survey.case import Trial, case
from benchmarks.survey.inputs import DIRECTIONS, TALL

IN_MEMORY = {"interfaces": ["numpy"], "variants": False}


@case(
    "sphere_distance, tangent_sign, log_map, exp_map",
    DIRECTIONS,
    TALL,
    **IN_MEMORY,
    why="Points are scaled in float64, and the chord is formed before the tangent to keep small"
    " angles: a dozen elementwise passes, to the floor's two. Large results also wait for fresh "
    "memory.",
)
def geometry(data):
    rows, center = data.rows, data.rows[0] / np.linalg.norm(data.rows[0].astype(float))

    def ours(x):
        tangents = dsp.log_map(center, x)
        return (
            dsp.sphere_distance(center, x),
            dsp.tangent_sign(center, x),
            dsp.exp_map(center, tangents),
        )

    def polar(x):
        x = x / np.linalg.norm(x.astype(float), axis=1, keepdims=True)
        cosines = x @ center
        tangents = x - cosines[:, None] * center
        sines = np.linalg.norm(tangents, axis=1) + 1e-300
        return np.arctan2(sines, cosines), tangents / sines[:, None]

    def numpy():
        angles, signs = polar(rows)
        tangents = angles[:, None] * signs
        angles = np.linalg.norm(tangents, axis=1, keepdims=True)
        ends = np.cos(angles) * center + np.sinc(angles / np.pi) * tangents
        return polar(rows)[0], polar(rows)[1], ends

    def floor():
        cosines = [rows @ center.astype(rows.dtype) for _ in range(4)]
        angles = (
            np.arctan2(*cosines[:2]),
            np.arctan2(*cosines[2:]),
            np.sin(cosines[0]),
            np.cos(cosines[0]),
        )
        return [rows * angle[:, None].astype(float) for angle in angles[:3]]

    return Trial(ours, floor, {"NumPy": numpy})


@case("to_dec_inc, from_dec_inc, to_lat_lon, from_lat_lon", DIRECTIONS, **IN_MEMORY)
def angles(data):
    x, y, z = data.rows.T

    def ours(vectors):
        return dsp.from_dec_inc(*dsp.to_dec_inc(vectors)), dsp.from_lat_lon(
            *dsp.to_lat_lon(vectors)
        )

    def there_and_back():
        angles = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        return [function(angle) for angle in angles for function in (np.cos, np.sin)]

    return Trial(ours, lambda: (there_and_back(), there_and_back()))
