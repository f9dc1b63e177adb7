#!/usr/bin/env python3
"""Rewrite packaging/submit-hot-code-*.ld from the functions that a submit runs. It needs valgrind and the musl target."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from processes import become_subreaper, end_descendants

ROOT = Path(__file__).resolve().parent.parent
# The plain command comes first, so that the option parser lies behind its functions and not among them.
SUBMITS = (["--", "true"], ["--name", "x", "--cores", "1", "--memory", "1", "--detach", "job.sh"])
HEAD = "/* Made by bench/hot_code.py. A name that no longer matches costs only a little start-up time. */\n"
# For each C library, what else belongs among them. musl is small enough to go there whole.
BUILDS = {"gnu": "", "musl": "*crt1.o(.text*)\n*libc.a:*(.text .text.*)\n*(.text.main)\n"}


def pattern(symbol: str) -> str:
    """Without the hashes and numbers that change from build to build."""
    name = re.sub(r"(17h[0-9a-f]{16}E)?(\.(llvm\.)?\d+)*$", "", symbol)
    return re.sub(r"Cs[0-9A-Za-z]+_|B[0-9A-Za-z]{0,2}_", "*", name) if name.startswith("_R") else f"{name}17h"


def functions_run(command: list[str], home: Path) -> set[str]:
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--demangle=no", "--compress-strings=no", "--callgrind-out-file=calls"]
    subprocess.run([*callgrind, *command], cwd=home, env=environment(home), check=True, stdout=subprocess.DEVNULL)
    return set(re.findall(r"^fn=(_(?:ZN|R)[^'\n]+)", (home / "calls").read_text(), re.MULTILINE))


def environment(home: Path) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(home)}


def hot_patterns(target: str) -> list[str]:
    build = ["cargo", "rustc", "--release", "--target", target, "--bin", "btrun-submit", "--", "-Cstrip=none"]
    subprocess.run(build, cwd=ROOT, check=True)
    submit = str(ROOT / "target" / target / "release/btrun-submit")
    patterns: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "job.sh").write_text("#!/bin/sh\ntrue\n")
        try:
            # As usual, the spool exists and a worker runs.
            subprocess.run([submit, "--wait", "--", "true"], cwd=home, env=environment(home), check=True)
            for words in SUBMITS:
                patterns += sorted({pattern(name) for name in functions_run([submit, *words], home)} - set(patterns))
        finally:
            end_descendants()
    return patterns


def main() -> None:
    become_subreaper()
    for library, c_code in BUILDS.items():
        lines = c_code + "".join(f"*(.text.*{name}*)\n" for name in hot_patterns(f"x86_64-unknown-linux-{library}"))
        script = f"{HEAD}SECTIONS {{ .text.submit : {{\n{lines}}} }} INSERT AFTER .text;\n"
        (ROOT / f"packaging/submit-hot-code-{library}.ld").write_text(script)


if __name__ == "__main__":
    main()
