"""What the archive and the wheel both need to know of the workspace."""

from __future__ import annotations

import functools
import json
import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
VENDORED_SCRIPTS = ROOT / "server/src/console/page/vendor"
LICENCE = re.compile(r"(LICEN[CS]ES?|COPYING|NOTICE)([-.].*)?", re.IGNORECASE)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def host_platform() -> str:
    return output("rustc", "--print", "host-tuple").strip()


@functools.cache
def metadata() -> Any:
    return json.loads(output("cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", host_platform()))


def target_folder() -> Path:
    return Path(metadata()["target_directory"])


def third_party_licences(crate: str) -> str:
    """Each licence and notice of the crates, C libraries and scripts in `crate`, once, with whose it is."""
    tree = output("cargo", "tree", "--locked", "--package", crate, "--edges", "normal,build", "--prefix", "none")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    owners: dict[str, list[str]] = {}
    for package in metadata()["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in used:
            folder = Path(package["manifest_path"]).parent
            files = [file for depth in ("*", "*/*") for file in sorted(folder.glob(depth)) if LICENCE.fullmatch(file.name)]
            texts = {file.read_text(errors="replace").strip() for file in files if file.is_file()}
            for text in sorted(texts) or [f"Licensed under {package['license']}."]:
                owners.setdefault(text, []).append(f"{package['name']} {package['version']}")
    for licence in sorted(VENDORED_SCRIPTS.glob("*/LICENSE")):
        owners.setdefault(licence.read_text().strip(), []).append(" ".join(licence.parent.name.rsplit("-", 1)))
    return "".join(f"{'=' * 80}\n{', '.join(names)}\n\n{text}\n\n" for text, names in owners.items())
