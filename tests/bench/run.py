"""Measures segvcatch and its peers in turn, and prints medians and ratios. ci/bench runs it."""

import argparse
import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

import cores
import crashing
import explaining
import healthy
import hunting
import teams
import triage_scale
import watched

BENCHMARKS = {
    "starting": healthy.starting,
    "running": healthy.running,
    "watching": watched.watching,
    "collectives": watched.collectives,
    "sensor": watched.sensor,
    "overheads": watched.overheads,
    "recorder": watched.recorder,
    "pausing": watched.pausing,
    "unprepared": partial(watched.pausing, is_watched=False),
    "core": cores.reading,
    "core-sizes": cores.sizes,
    "answering": crashing.answering,
    "peers": crashing.peers,
    "memory": crashing.reporters_memory,
    "crowd": crashing.crowd,
    "reading": crashing.reading,
    "scaling": crashing.scaling,
    "hunting": hunting.hunting,
    "valgrind": hunting.valgrind,
    "saving": explaining.saving,
    "replaying": explaining.replaying,
    "triage": triage_scale.main,
    "alerting": teams.alerting,
    "overview": teams.overview,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[[], *BENCHMARKS], metavar="NAME", help=", ".join(BENCHMARKS))
    for name in parser.parse_args().names or BENCHMARKS:
        BENCHMARKS[name]()
