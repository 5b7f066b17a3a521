"""Runs `segvcatch why` on a job, and its reproducer."""

import json
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from support.crashing import run, segvcatch

COUNTS_ITS_STARTS = "open({starts!r}, 'a').write('x')\n"


@dataclass
class Asked:
    folder: Path
    answer: dict
    stderr: str

    def __getattr__(self, name):
        return self.answer[name]

    @property
    def starts(self):
        return len((self.folder / "starts").read_text())

    @property
    def script(self):
        return (self.folder / self.answer["reproducer"]).read_text()

    def tally(self, change):
        [found] = [
            each for each in self.answer["experiments"] if change in each["change"] and "placebo" not in each["change"]
        ]
        return found["failures"], found["runs"]

    def reproduce(self):
        """The status of the reproducer, run from another folder with the job gone."""
        (self.folder / "job.py").unlink(missing_ok=True)
        (elsewhere := self.folder / "elsewhere").mkdir(exist_ok=True)
        assert len(self.script.splitlines()) <= 40
        return run([sys.executable, self.folder / self.answer["reproducer"]], cwd=elsewhere).returncode


def write_job(folder, *sources):
    folder.mkdir(exist_ok=True)
    head = COUNTS_ITS_STARTS.format(starts=str(folder / "starts"))
    (folder / "job.py").write_text(head + "\n".join(map(textwrap.dedent, sources)))


def ask(folder, *arguments, env=None):
    result = segvcatch(
        "why", "--json", "-o", "out", *arguments, cwd=folder, env={"SEGVCATCH_DIR": "dumps", **(env or {})}
    )
    assert result.returncode == 0, result.stderr
    return Asked(folder, json.loads(result.stdout), result.stderr)


def first_crash(folder, inputs="64MB"):
    """Runs the job once, removes it, and returns its dump."""
    segvcatch("run", "job.py", cwd=folder, env={"SEGVCATCH_DIR": "dumps", "SEGVCATCH_INPUTS": inputs})
    (folder / "job.py").unlink()
    return min((folder / "dumps").glob("*.json"))
