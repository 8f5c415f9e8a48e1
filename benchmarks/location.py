"""Registration against a loop over SciPy: python -m benchmarks.location"""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from scipy.spatial.transform import Rotation

import dasksphere as dsp
from benchmarks.harness import best_of, machine, print_table

RNG = np.random.default_rng(0)


def milliseconds(function):
    seconds, result = best_of(function)
    return 1e3 * seconds, result


def registration(folder):
    template = RNG.normal(size=(50, 3))
    template -= template.mean(axis=0)
    cohort = template + 0.05 * RNG.normal(size=(10_000, 50, 3))
    cohort = cohort @ Rotation.random(len(cohort), rng=RNG).as_matrix()
    cohort -= cohort.mean(axis=1, keepdims=True)  # align_vectors fits no translation
    path = Path(folder) / "cohort.zarr"
    zarr.create_array(path, data=cohort, chunks=(2500, 50, 3))
    loop, turns = milliseconds(lambda: [Rotation.align_vectors(template, x)[0] for x in cohort])
    ours = dsp.register(cohort, template).rotation
    error = np.abs(ours - Rotation.concatenate(turns).as_matrix()).max().item()

    def read(data, loss, name):
        return lambda: getattr(dsp.register(data, template, loss=loss), name).values

    jobs = {
        "L2": read(cohort, "l2", "rotation"),
        "L2, residuals": read(cohort, "l2", "residuals"),
        "L2, asymptotic standard errors": read(cohort, "l2", "scale_se_asymptotic"),
        "L1, asymptotic standard errors": read(cohort, "l1", "scale_se_asymptotic"),
        "Huber, asymptotic standard errors": read(cohort, "huber", "scale_se_asymptotic"),
        "L2, calibrated standard errors": read(cohort, "l2", "scale_se"),
        "L1, calibrated standard errors": read(cohort, "l1", "scale_se"),
        "L2, from zarr": read(path, "l2", "rotation"),
        "L1, asymptotic standard errors, from zarr": read(path, "l1", "scale_se_asymptotic"),
    }
    times = {name: milliseconds(job)[0] for name, job in jobs.items()}
    print(f"Largest difference from SciPy's rotations: {error:.0e}\n")
    print_table(
        ["10,000 x 50 x 3", "ms", "Speed against the loop"],
        [["loop over `align_vectors`", f"{loop:.0f}", "1"]]
        + [[name, f"{time:.0f}", f"{loop / time:.2g}"] for name, time in times.items()],
    )


if __name__ == "__main__":
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        registration(folder)
