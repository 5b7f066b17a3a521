"""Show a dump's stacks with names, lines and source, and what probably went wrong.

The dump may be compressed, zipped, or pasted into other text, or be a core file. It is not changed unless --save
is given. A library or debug file is used only if it is the very build that crashed.

examples:
  segvcatch symbolize                               the newest dump; of a watched run, its culprit's
  segvcatch symbolize --all dump.json               every frame of every thread
  segvcatch symbolize run.journal                   a journal's first failure; JOURNAL#ID names another
  segvcatch symbolize --save core.4121              a core file, which is also saved as a small dump
  segvcatch symbolize --search wheels/ dump.json    a dump from a container that is gone
  segvcatch symbolize --markdown dump.json          a bug report to paste
  kubectl exec POD -- cat dump.json | segvcatch symbolize -
"""

from __future__ import annotations

import argparse
import gc
import os
import sys

from segvcatch import _settings
from segvcatch.cli import ExitOnInterrupt
from segvcatch.cli.dump_argument import add_dump_argument, read_chosen_dump
from segvcatch.cli.environment import option
from segvcatch.format.errors import UserError
from segvcatch.format.model import Dump
from segvcatch.report.progress import ProgressBar
from segvcatch.report.terminal import wants_color, warn
from segvcatch.store import reading
from segvcatch.store.writing import save, save_in, to_json
from segvcatch.symbols.options import DEFAULT_CACHE_BYTES, Options

_SCHEMES = ("https://", "http://", "file://")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dump_argument(parser)
    output = parser.add_argument_group("output").add_mutually_exclusive_group()
    for form, summary in {
        "json": "print the completed dump",
        "markdown": "print a bug report in Markdown",
        "html": "print a page that needs no other file",
    }.items():
        output.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=summary)
    parser.add_argument("--all", action="store_true", help="fold nothing: show every frame of every thread")
    parser.add_argument(
        "--save",
        action="store_true",
        help="also write the names and findings into DUMP; of a core, write a dump here",
    )
    places = parser.add_argument_group("finding symbols")
    places.add_argument(
        "--search",
        metavar="PATH",
        action="append",
        default=[],
        help="look for libraries and debug files in a folder, an environment, an unpacked image or a .whl; repeatable",
    )
    places.add_argument("--source", metavar="PATH", action="append", default=[], help="the same, for source files")
    places.add_argument(
        "--debuginfod",
        metavar="URL",
        action="append",
        help="fetch debug files from this server; repeatable (default: those in DEBUGINFOD_URLS; '' for none)",
    )
    places.add_argument(
        "--cache-size",
        metavar="SIZE",
        help=f"the most that fetched and unpacked files may take (default: {DEFAULT_CACHE_BYTES // 10**9}GB)",
    )
    places.add_argument("--unwind", action="store_true", help="unwind every saved stack again, with the files found")


def run(options: argparse.Namespace) -> int:
    wanted = _symbol_options(options)
    with ExitOnInterrupt():
        name, data = read_chosen_dump(options.dump, wanted._replace(warn=warn))
        from segvcatch.pipeline import complete  # late, so that a core's worker starts early
    dump = reading.parse(data, name)
    is_core = name in reading.converted
    if options.save and not is_core and (options.dump == "-" or not os.path.isfile(name) or not reading.is_plain(data)):
        raise UserError(f"{name}: --save rewrites only a whole, plain JSON file; use --json and redirect the output")
    del data
    warnings: list[str] = []
    if dump.event.kind == "running":
        warnings.append(f"pid {dump.pid} is still running; `segvcatch snapshot {dump.pid}` gets its native frames")
    gc.freeze()  # the dump lives to the end, so the collector need not walk it again and again
    with ProgressBar("Fetching symbols", in_bytes=True) as bar:
        complete(dump, wanted._replace(progress=bar.update, warn=warnings.append))
    for warning in dict.fromkeys(warnings):
        warn(warning)
    if options.save and is_core:
        warn(f"saved as {save_in(os.curdir, dump)}")
    elif options.save:
        try:
            save(dump, os.path.realpath(name))
        except OSError as error:
            raise UserError(f"{name} cannot be rewritten: {error.strerror}") from None
    print(_render(dump, "-" if options.dump == "-" else name, options).rstrip("\n"))
    return 0


def _symbol_options(options: argparse.Namespace) -> Options:
    for flag, paths in (("--search", options.search), ("--source", options.source)):
        for path in paths:
            if not os.path.exists(path):
                raise UserError(f"{flag} {path}: no such file or folder")
            if os.path.isfile(path) and path.endswith((".tar", ".tgz", ".gz", ".xz", ".bz2", ".deb", ".rpm", ".conda")):
                raise UserError(f"{flag} {path}: of archives, only wheels and zip files are searched; unpack it first")
    urls = " ".join(options.debuginfod or [os.environ.get("DEBUGINFOD_URLS", "")]).split()
    if options.debuginfod and not all(url.startswith(_SCHEMES) for url in urls):
        raise UserError("--debuginfod needs a URL that starts with https://, http:// or file://")
    cache_bytes = option("--cache-size", options.cache_size or str(DEFAULT_CACHE_BYTES), _settings.parse_size)
    # DEBUGINFOD_URLS may also hold words that elfutils alone understands, such as ima:enforcing.
    servers = [url for url in urls if url.startswith(_SCHEMES)]
    return Options(options.search, options.source, servers, options.unwind, cache_bytes=cache_bytes)


def _render(dump: Dump, path: str, options: argparse.Namespace) -> str:
    if options.form == "json":
        return to_json(dump, indent=2 if sys.stdout.isatty() else None)
    if options.form == "markdown":
        from segvcatch.report.markdown import bug_report

        return bug_report(dump)
    if options.form == "html":
        from segvcatch.report.html import dump_page

        return dump_page(dump)
    from segvcatch.report.text import full_report

    return full_report(dump, path, unfold=options.all, color=wants_color(sys.stdout))
