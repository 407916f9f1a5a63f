"""Power loss keeps only what was fsynced, so system calls must come in the right order."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import require

CALLS = "/^(p?write.*|ftruncate|f(data)?sync|openat|mkdir.*|rename.*|unlink.*)$"
LINE = re.compile(r"\d+ +(\w+)\((?:\d+<(.*?)>)?(.*)")


def trace(tmp_path, *arguments):
    """Successful calls, each written whole when it returned."""
    log, root = tmp_path / "trace", tmp_path.resolve() / "bus"
    strace = [require("strace"), "-f", "--seccomp-bpf", "-qq", "-z", "-y", "-o", log, "-e", CALLS]
    program = [sys.executable, "-m", "tests.faults.traced", root, *arguments]
    subprocess.run(
        [*strace, *program], check=True, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    )
    return root, [
        found.groups("") for line in log.read_text().splitlines() if (found := LINE.match(line))
    ]


class Disk:
    """What a power loss would take, call by call."""

    def __init__(self, root):
        self.root, self.journal = root, root / "state.sqlite-wal"
        self.unsynced, self.existing, self.writing_through = set(), set(), set()
        self.commits, self.answers, self.violations = 0, [], []

    def must_be_synced(self, paths, before):
        self.violations += [f"{before} before the fsync of {path.name}" for path in paths]

    def matters(self, path):
        return path.is_relative_to(self.root) and not path.name.endswith(
            ("lock", "-shm", ".witness")
        )

    def on_descriptor(self, call, path):
        if "sync" in call:
            self.unsynced.discard(path)
            self.commits += path == self.journal
        elif not (path in self.writing_through or (call == "ftruncate" and path == self.journal)):
            if path == self.journal:
                # Any commit may record a file, or trim the blocks that the file replaces.
                folders = (self.root / "stores", self.root / "journal")
                files = {each for each in self.unsynced if any(map(each.is_relative_to, folders))}
                self.must_be_synced(files, "a commit")
            self.unsynced.add(path)

    def on_names(self, call, paths):
        if call.startswith("rename"):
            self.must_be_synced(self.unsynced & {paths[0]}, "a rename")
        if call.startswith("unlink"):
            self.must_be_synced(self.unsynced & {self.journal}, "a deletion")
            self.unsynced.discard(paths[0])
        if call != "openat" or paths[0] not in self.existing:
            self.unsynced.add(paths[-1].parent)
        self.existing = (self.existing - {paths[0]}) | (set() if "unlink" in call else {paths[-1]})

    def on_output(self, text):
        if answered := re.search(r"answered (\w+)", text):
            self.must_be_synced(self.unsynced, f"the answer to {answered[1]}")
            self.violations += [f"nothing was committed for {answered[1]}"] * (not self.commits)
            self.answers.append(answered[1])
        self.commits = 0

    def replay(self, calls):
        for call, target, rest in calls:
            paths = [Path(name) for name in re.findall(r'"(/[^"]*)"', rest)]
            if target.startswith("pipe:") and re.match(r', "(begin|answered)', rest):
                self.on_output(rest)
            elif target:
                if self.matters(Path(target)):
                    self.on_descriptor(call, Path(target))
            elif call == "openat" and "O_CREAT" not in rest:
                self.writing_through.update(paths[:1] if "O_DSYNC" in rest else ())
            elif paths and paths[0] != self.root and self.matters(paths[0]):
                self.on_names(call, paths)
        return self


def test_each_answer_rename_and_trim_follows_the_fsyncs_that_it_depends_on(tmp_path):
    root, calls = trace(tmp_path)
    disk = Disk(root).replay(calls)
    assert (len(disk.answers), disk.violations) == (11, [])


@pytest.mark.parametrize(
    ("left_out", "violation"),
    [
        ("journal", "the answer to publish before the fsync of state.sqlite-wal"),
        ("spool", "a commit before the fsync of 0"),
        ("folder", "a commit before the fsync of a"),
        ("draft", "a rename before the fsync of 2027-01-02.parquet.draft"),
    ],
)
def test_the_check_fails_with_an_fsync_left_out(tmp_path, left_out, violation):
    root, calls = trace(tmp_path, left_out)
    assert violation in Disk(root).replay(calls).violations
