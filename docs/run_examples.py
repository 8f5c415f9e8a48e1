"""Run the `python` blocks of the README and of each page, in order, in an empty folder.

Blocks marked `py` need the reader's own files or cluster, and are left out.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(script):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "example.py")
        file.write_text(script)
        options = {"cwd": folder, "env": os.environ | {"MPLBACKEND": "Agg"}}
        return subprocess.run(
            [sys.executable, file], stdout=subprocess.DEVNULL, **options
        ).returncode


def scripts():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        if blocks := re.findall(
            r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
        ):
            yield page, "\n".join(blocks)
    for file in sorted(ROOT.glob("examples/*.py")):
        yield file, file.read_text()


if __name__ == "__main__":
    failed = [str(path.relative_to(ROOT)) for path, script in scripts() if run(script)]
    sys.exit(f"Examples failed in {', '.join(failed)}" if failed else 0)
