#!/usr/bin/env python3
"""Measure btrun, the floors and each peer that is on PATH, and print the tables of docs/performance.md."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from measures import MEASURES, Bench
from peers import PEERS, Btrun
from processes import become_subreaper, evict, require

MS = (1000.0, "ms")
SECONDS = (1.0, "s")
MIB = (1.0, "MiB")
COUNT = (1.0, "count")
RATE = (1.0, "a second")
# The measure, its title and unit, and the two contenders whose ratio matters.
ROWS = [
    ("submit", "One submit", MS, ("btrun", "task-spooler")),
    ("start", "Submit to the job's first line", MS, ("btrun", "task-spooler")),
    ("bulk", "1,000 jobs in one command, to all done", SECONDS, ("btrun", "floor")),
    ("each", "1,000 separate submits, to all done", SECONDS, ("btrun", "task-spooler")),
    ("list", "List 10,000 waiting", MS, ("btrun", "pueue")),
    ("idle RSS", "Idle worker or daemon, RSS", MIB, None),
    ("idle PSS", "All idle processes, PSS", MIB, None),
    ("idle wake-ups", "Idle wake-ups", RATE, None),
    ("workers", "Jobs, by number of workers", RATE, ("16", "1")),
    ("deep submit", "One submit", MS, ("deep", "empty")),
    ("deep start", "Submit to the job's first line", MS, ("deep", "empty")),
    ("deep rate", "Jobs, on one free slot", RATE, ("empty", "deep")),
    ("deep history", "`history --limit 20`", MS, ("deep", "empty")),
    ("deep show", "`show` of the oldest job", MS, None),
    ("deep scan", "One scan of the directories by `find`", MS, None),
    ("huge submit", "Submit, by number waiting", SECONDS, None),
    ("huge list", "`ls`, by number waiting", SECONDS, None),
    ("huge memory", "Worker's peak RSS, by number waiting", MIB, None),
    ("huge processes", "Processes, by number waiting", COUNT, None),
    ("submit syncs", "Syncs to submit a job", COUNT, None),
    ("run syncs", "Syncs to run it", COUNT, None),
    ("submit calls", "System calls on the spool to submit it", COUNT, None),
    ("run calls", "System calls on the spool to run it", COUNT, None),
    ("inodes", "Inodes of a finished job", COUNT, None),
    ("bytes", "Content of its files", (1.0, "bytes"), None),
    ("blocks", "Disk space that it takes", (1.0, "KiB"), None),
]


def print_table(bench: Bench) -> None:
    print("| Measure | Median | Ratio |\n|---|---|---|")
    for measure, title, (scale, unit), pair in ROWS:
        medians = {name: bench.median(measure, name) or 0.0 for name in bench.results.get(measure, {})}
        if not medians:
            continue
        digits = {name: 0 if scale * value >= 100 else 2 for name, value in medians.items()}
        figures = ", ".join(f"{name} {scale * value:,.{digits[name]}f}" for name, value in medians.items())
        ratio = f"{medians[pair[0]] / medians[pair[1]]:.3f} ({' / '.join(pair)})" if pair and set(pair) <= set(medians) else ""
        print(f"| {title} ({unit}) | {figures} | {ratio} |", flush=True)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    release = Path(__file__).resolve().parent.parent / "target/release"
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"some of {', '.join(MEASURES)}")
    parser.add_argument("--bin", type=Path, default=release, help="the folder with btrun's programs")
    parser.add_argument("--dir", help="a folder on the disk to measure")
    parser.add_argument("--keep", action="store_true", help="leave the run's files, since deleting them slows the next run")
    parser.add_argument("--skip", action="append", default=[], choices=[peer.name for peer in PEERS[1:]])
    parser.add_argument("--samples", type=int, default=101, help="single submits")
    parser.add_argument("--rounds", type=int, default=5, help="runs of the longer measures")
    parser.add_argument("--depth", type=int, default=100_000, help="jobs waiting, and finished, in the deep spool")
    parser.add_argument("--huge", type=int, default=1_000_000, help="jobs waiting in the largest spool")
    args = parser.parse_args()
    if unknown := set(args.measures) - set(MEASURES):
        parser.error(f"unknown measure: {', '.join(sorted(unknown))}")
    return args


def main() -> None:
    args = parse_args()
    # First on PATH, so that no contender pays for a long search.
    os.environ["PATH"] = os.pathsep.join([str(args.bin.resolve()), "/usr/bin", os.environ["PATH"]])
    require((args.bin / "btrun-q").exists(), f"no programs in {args.bin}: run 'cargo build --release'")
    for peer in (peer for peer in PEERS if not peer.is_installed()):
        print(f"leaving out {peer.name}: not on PATH", file=sys.stderr)
    peers = [peer for peer in PEERS if peer is Btrun or peer.is_installed() and peer.name not in args.skip]
    for program in filter(None, (shutil.which(name) for peer in peers for name in peer.programs)):
        evict(program)
    become_subreaper()
    scratch = Path(tempfile.mkdtemp(prefix="btrun-bench-", dir=args.dir)).resolve()
    bench = Bench(scratch, peers, args.samples, args.rounds, args.depth, args.huge)
    os.chdir(scratch)
    try:
        for name in args.measures or MEASURES:
            print(f"measuring {name}", file=sys.stderr)
            MEASURES[name](bench)
    finally:
        print_table(bench)
        if args.keep:
            print(f"the files are in {scratch}", file=sys.stderr)
        else:
            shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
