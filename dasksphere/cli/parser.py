"""The commands, their arguments and their help."""

from argparse import ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from typing import Any, NoReturn

EXIT_HELP = """exit codes:
  0 done, 1 unusable data or value, 2 wrong usage, 3 did not converge,
  4 any other failure, 130 interrupted"""

# The fitted families of `distributions.FAMILIES`, which is too slow to import for --help.
MODELS = (
    "von-mises-fisher",
    "watson",
    "bingham",
    "fisher-bingham",
    "kent",
    "complex-watson",
    "complex-bingham",
)


class UsageError(Exception):
    """The command line itself is wrong."""


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="dasksphere",
        description="Statistics on high-dimensional spheres and shape spaces, at any size.",
        epilog=f"To see it work, run: dasksphere demo\n\n{EXIT_HELP}",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, example, add_arguments) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage=f"dasksphere {name} {example[0]}[options]",
            prog=f"dasksphere {name}",
            epilog=f"example:\n  dasksphere {name} {example[1]}\n\n{EXIT_HELP}",
        )
        add_arguments(command)
        _add_common(command)
    return parser


def _add_common(command: ArgumentParser) -> None:
    add = command.add_argument_group("running").add_argument
    add("--memory", metavar="SIZE", help="budget of each process, such as 2GB (default: half)")
    add("--scheduler", metavar="ADDRESS", help="run on the dask cluster at this address")
    add("--tls-ca-file", metavar="PEM", help="the cluster's authority (default: dask's settings)")
    add("--tls-cert", metavar="PEM", help="this client's certificate")
    add("--tls-key", metavar="PEM", help="this client's private key")
    add("--json", action="store_true", help="print the outcome, or the error, as one JSON object")
    add("--quiet", action="store_true", help="show no progress bars")
    add("--debug", action="store_true", help="show the traceback of an error")


def _add_store(command: ArgumentParser) -> None:
    command.add_argument("store", metavar="STORE", help="path or URL of a zarr store")
    add = command.add_argument_group("reading the store").add_argument
    add("--variable", metavar="NAME", help="the array to use, where the store has several")
    add("--sample-dim", metavar="DIM", help="the dimension of samples, unless its name says so")
    add("--mask", metavar="COORD", help="a coordinate that is true at the features to use")
    add("--feature-weights", metavar="COORD", help="a coordinate that weights the features")
    add("--weights", metavar="COORD", help="a coordinate that weights the samples")
    add(
        "--nan",
        choices=("error", "drop", "mask"),
        default="error",
        help="refuse NaN (default), drop its samples, or mask its features",
    )
    add(
        "--missing-chunks",
        choices=("error", "fill"),
        default="error",
        help="refuse absent chunks (default), or read them as the fill value",
    )


def _add_out(command: ArgumentParser) -> None:
    command.add_argument("--out", metavar="RESULT", help="save the result as this zarr group")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier result")


def _add_request(command: ArgumentParser) -> None:
    _add_store(command)
    add = command.add_argument
    add("--components", type=int, metavar="K", help="how many, with the mode (default: 10)")
    add(
        "--method",
        choices=("auto", "gram", "scatter", "krylov"),
        default="auto",
        help="the route (default: the cheapest)",
    )
    add("--tol", type=float, default=1e-6, help="relative error of eigenvalues (default: 1e-6)")


def _add_decompose(command: ArgumentParser) -> None:
    _add_request(command)
    _add_out(command)
    add = command.add_argument
    add("--center", action="store_true", help="subtract the mean")
    add(
        "--space",
        choices=("sphere", "euclidean"),
        default="sphere",
        help="scale each sample to unit length (default), or leave it",
    )
    add("--procrustes", action="store_true", help="align landmarks, and decompose their shapes")
    add("--reflect", action="store_true", help="with --procrustes, allow mirror images")
    add("--checkpoint", metavar="FILE", help="keep the Krylov route's state here, to resume from")


def _family(name: str) -> str:
    """Also take a class's name, and the usual short name."""
    known = {model.replace("-", ""): model for model in MODELS} | {"vmf": "von-mises-fisher"}
    return known.get(name.lower().replace("-", "").replace("_", ""), name)


def _add_fit(command: ArgumentParser) -> None:
    _add_store(command)
    _add_out(command)
    add = command.add_argument
    add(
        "--model",
        required=True,
        type=_family,
        choices=MODELS,
        metavar="FAMILY",
        help=", ".join(MODELS),
    )
    add("--rank", type=int, metavar="H", help="number of axes, for Watson and Bingham families")
    add(
        "--method",
        choices=("exact", "normal"),
        default="exact",
        help="exact maximum likelihood (default), or Dryden's normal approximation",
    )


def _add_demo(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--out", default="demo", metavar="FOLDER", help="where to write (default: ./demo)")
    add("--subjects", type=int, default=74, metavar="N", help="(default: 74, as in the paper)")
    add("--rays", type=int, default=62_501, metavar="P", help="(default: 62501, as in the paper)")
    add("--components", type=int, metavar="K", help="how many, with the mode (default: 10)")
    add("--seed", type=int, default=0, help="of the synthetic cohort (default: 0)")


def _add_ingest(command: ArgumentParser) -> None:
    add = command.add_argument
    add("files", nargs="+", metavar="FILE", help="files, folders or quoted glob patterns")
    add("--out", "--store", metavar="STORE", help="the zarr store (default: the last argument)")
    add("--append", action="store_true", help="extend the store if it exists")
    add("--ids", metavar="REGEX", help="its first group is the ID in each path (default: the name)")
    add("--covariates", metavar="TABLE", help="a table with a row for each sample, joined by ID")
    add("--id-column", metavar="NAME", help="that table's column of IDs")
    add = command.add_argument_group("images and arrays").add_argument
    add("--mask", metavar="FILE", help="keep the features where this is not zero")
    add("--variable", metavar="NAME", help="the array to take from npz and netCDF files")
    add("--stacked", action=BooleanOptionalAction, help="each file holds many samples")
    add = command.add_argument_group("meshes").add_argument
    add("--origin", nargs=3, type=float, metavar=("X", "Y", "Z"), help="measure rays from here")
    add("--rays", type=int, metavar="P", help="how many rays (default: 62501)")
    add("--crossing", choices=("farthest", "nearest"), help="which to measure (default: farthest)")
    add("--miss", choices=("nan", "error", "neighbor"), help="for a ray that misses (default: nan)")
    add = command.add_argument_group("tables").add_argument
    add("--features", nargs="+", metavar="COLUMN", help="the measurements (default: all numbers)")
    add("--covariate-columns", nargs="+", metavar="COLUMN", help="numbers that are not features")
    add("--delimiter", metavar="CHAR", help="between cells, where the file is ambiguous")
    add("--decimal", metavar="CHAR", help="the decimal mark, where the file is ambiguous")
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--sheet", metavar="NAME", help="the worksheet")
    add("--encoding", metavar="NAME", help="of text that is not UTF-8")
    add = command.add_argument_group("landmarks").add_argument
    add("--landmarks", action="store_true", help="read tables of x1, y1, ... as landmarks")
    add("--no-scale", dest="scale", action="store_false", default=None, help="ignore SCALE=")
    add("--curves", action="store_true", default=None, help="add the points of TPS curves")
    add("--missing", type=float, metavar="VALUE", help="marks a missing landmark (TPS: -1)")
    add("--dimensions", type=int, choices=(2, 3), help="for an NTS file that does not say")


def _add_report(command: ArgumentParser) -> None:
    add = command.add_argument
    add("result", metavar="RESULT", help="path or URL of a saved result")
    add("--out", metavar="PAGE", help="the HTML file (default: named after RESULT, in this folder)")
    add("--overwrite", action="store_true", help="replace an existing file")
    add("--groups", metavar="COORD", help="colour the samples by this coordinate")
    add("--title", help="of the page (default: the kind of result)")


# For each command: a summary, its required arguments and an example, and what adds its options.
_COMMANDS = {
    "demo": ("run the main job on a synthetic cortical cohort", ("", "--out demo"), _add_demo),
    "ingest": (
        "read many files into one zarr store",
        ("FILE... --out STORE ", "scans/ --out brains.zarr --mask mask.nii.gz"),
        _add_ingest,
    ),
    "plan": (
        "show the route, passes and memory of a decomposition, reading no data",
        ("STORE ", "brains.zarr --components 10 --memory 2GB"),
        _add_request,
    ),
    "decompose": (
        "find the mode and principal components of a store",
        ("STORE ", "brains.zarr --components 10 --out pcs.zarr"),
        _add_decompose,
    ),
    "fit": (
        "fit a distribution to a store by maximum likelihood",
        ("STORE --model FAMILY ", "brains.zarr --model bingham --rank 10 --out model.zarr"),
        _add_fit,
    ),
    "report": (
        "write one self-contained HTML page for a saved result",
        ("RESULT ", "pcs.zarr --groups diagnosis --out pcs.html"),
        _add_report,
    ),
}
