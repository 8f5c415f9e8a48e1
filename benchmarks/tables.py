"""Write the latest runs into the manual: python -m benchmarks.tables"""

from itertools import groupby

from benchmarks.cache import RUNS
from benchmarks.case import SIZES, case_module, find_cases
from benchmarks.contest import Contest
from benchmarks.pages import figure, publish, published_rows, table

MB = 1e6


def describe(contest):
    """Every contender of one contest, for the terminal."""
    rows = [
        {
            "": _with_setting(each) + ("" if each.meets(contest.tolerance) else " (inexact)"),
            **_times(each),
            "CPU, s": figure(each.figure("cpu")),
            **_resources(each, contest),
            "Error": _error(each),
            "Over ours": _ratio(each, contest.ours, "seconds"),
            "Over ours, repeated": _ratio(each, contest.ours, "repeated"),
        }
        for each in contest.contenders
        if not each.failure
    ]
    lines = [f"{contest.case}, {contest.size} ({contest.input}), through {contest.interface}"]
    if rows:
        lines.append(table(rows, aligned=True))
    lines += [f"{each.name} failed: {each.failure}" for each in contest.contenders if each.failure]
    return "\n".join(lines) + "\n"


def _with_setting(contender):
    return ", ".join([contender.name, *(f"{k}={v}" for k, v in contender.setting.items())])


def _times(contender):
    return {
        "First, s": figure(contender.figure("seconds")),
        "Repeated, s": figure(contender.figure("repeated")),
    }


def _resources(contender, contest):
    read, stored = contender.figure("read"), contest.stored_bytes
    return {
        "Planned, s": _planned(contender, "seconds"),
        "Peak MB": figure(contender.figure("peak"), MB),
        "Planned MB": figure(contender.figure("planned_peak"), MB),
        "Reads": f"{read / stored:.1f}" if stored else "",
        "Planned reads": _planned(contender, "reads") if stored else "",
        "MB moved": figure(contender.figure("moved"), MB),
        "MB spilled": figure(contender.figure("spilled") or None, MB),
    }


def _planned(contender, name):
    """With the most, where the data decide how long an iteration or a refinement takes."""
    usual, most = (figure(contender.figure(f"planned_{kind}{name}")) for kind in ("", "most_"))
    return usual if most in ("", usual) else f"{usual} to {most}"


def _error(contender):
    error = contender.figure("error")
    return f"{error:.0e}" if error else figure(error)


def _ratio(theirs, ours, name):
    if theirs is None or theirs is ours or not (theirs.figure(name) and ours.figure(name)):
        return ""
    return f"{theirs.figure(name) / ours.figure(name):.2f}"


def _task(contest, case):
    kernels = "" if contest.kernels == "default" else f", {contest.kernels} kernels"
    return {"Task": case.title, "Input": contest.input, "Through": contest.interface + kernels}


def _speed_row(contest, case):
    peer = contest.fastest_peer()
    return {
        **_task(contest, case),
        **_times(contest.ours),
        "Peak MB": figure(contest.ours.figure("peak"), MB),
        "Error": _error(contest.ours),
        "Fastest peer": _with_setting(peer) if peer else "",
        "Speed-up": _ratio(peer, contest.ours, "seconds"),
        "Speed-up, repeated": _ratio(contest.fastest_peer("repeated"), contest.ours, "repeated"),
        "Turns": str(len(contest.ours.turns)),
    }


def _scale_row(contest, case):
    return {
        **_task(contest, case),
        "GB stored": figure(contest.stored_bytes or None, 1e9),
        "Budget": case.budget,
        "Seconds": figure(contest.ours.figure("seconds")),
        **_resources(contest.ours, contest),
        "Error": _error(contest.ours),
    }


def _peer_wins(contest):
    peer = contest.fastest_peer()
    return peer is not None and peer.figure("seconds") < contest.ours.figure("seconds")


def _shown(contests, case):
    """The largest size that was run, and any other above small in which a peer wins."""
    interfaces = case.offered_interfaces()
    largest = max((each.size for each in contests), key=SIZES.index)
    for each in sorted(contests, key=lambda each: interfaces.index(each.interface)):
        leading = case.budget or each.interface == interfaces[0]
        if (leading and each.size == largest) or _peer_wins(each):
            yield each


def speed_text(contests, cases):
    own = {name: case for name, case in cases.items() if not case.budget}
    return _page_text(contests, own, _speed_row, published_rows("speed"))


def scale_text(contests, cases):
    own = {name: case for name, case in cases.items() if case.budget}
    return _page_text(contests, own, _scale_row, published_rows("scale"))


def _page_text(contests, cases, row, published):
    """A section for each package, after a line about the machine.

    A case that has no runs keeps its `published` rows.
    """
    sections, machines = [], {}
    for package, names in groupby(cases, key=lambda name: name.partition(".")[0]):
        rows = []
        for name in names:
            runs = [each for each in contests if each.case == name]
            rows += [] if runs else [each for each in published if _is_of(each, cases[name])]
            for contest in _shown(runs, cases[name]) if runs else ():
                rows.append(row(contest, cases[name]))
                machines[f"{contest.machine}, {contest.ours.turns[0]['blas']}"] = None
        if rows:
            sections.append(f"{_introduction(package)}\n\n{table(rows)}")
    if not machines:
        return None
    return "\n\n".join([f"Measured on {'; and on '.join(machines)}.", *sections])


def _is_of(row, case):
    labels = {source.label for source in case.inputs.values()}
    return row.get("Task") == case.title and row.get("Input", "") in labels


def _introduction(package):
    heading, _, remarks = case_module(package).__doc__.partition(".")
    return f"## {heading}\n\n{remarks.strip()}".strip()


def main():
    cases = find_cases()
    contests = [
        contest
        for contest in map(Contest.load, sorted(RUNS.glob("*.json")))
        if contest.case in cases
        and contest.size != "small"
        and contest.interface in cases[contest.case].offered_interfaces()
    ]
    for page, text_of in (("speed", speed_text), ("scale", scale_text)):
        if text := text_of(contests, cases):
            publish(page, "tables", text)


if __name__ == "__main__":
    main()
