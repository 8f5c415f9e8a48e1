"""`dasksphere fit`."""

from argparse import Namespace
from inspect import signature
from typing import Any

from dasksphere.cli import Outcome
from dasksphere.cli.parser import UsageError
from dasksphere.cli.session import json_values, open_cohort, saved
from dasksphere.distributions import FAMILIES

MOST_VALUES_PRINTED = 1000


def run(args: Namespace) -> Outcome:
    family: Any = FAMILIES[args.model]
    options = {} if args.rank is None else {"rank": args.rank}
    if options and "rank" not in signature(family.fit).parameters:
        raise UsageError(f"--model {args.model} takes no --rank")
    model = family.fit(open_cohort(args), method=args.method, **options)
    model = saved(model, args.out, args.overwrite) if args.out else model.compute()
    small = {
        name: json_values(array)
        for name, array in model.variables.items()
        if array.size <= MOST_VALUES_PRINTED
    }
    written = {"result": args.out} if args.out else {}
    data = {"model": type(model).__name__, **small, **model.settings, "written": written}
    return Outcome(repr(model) + (f"\n\nWrote {args.out}" if args.out else ""), data)
