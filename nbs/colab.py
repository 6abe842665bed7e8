"""Give every notebook what Colab needs: a cell that installs metast, a GPU request and a badge."""

import re
from configparser import ConfigParser
from pathlib import Path

import nbformat

INSTALL = """\
#| hide
#| eval: false
# Installs metast if it is missing, and keeps the torch that is here.
import os
import shlex
from importlib.metadata import distributions

if not any(distributions(name="metast")):
    source = os.environ.get("METAST_SOURCE") or {fallback}
    source = f"git+{{source}}" if source.startswith("http") and ".whl" not in source else source
    wanted = shlex.join([source, *(f"torch=={{d.version}}" for d in distributions(name="torch"))])
    %pip install --quiet {{wanted}}"""
BADGE = (
    "[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]"
    "(https://colab.research.google.com/github/{repository}/blob/{branch}/{path})"
)


def prepare(root: Path) -> None:
    "Rewrite the opening cells of the notebooks under `root`, as its settings.ini says."
    parser = ConfigParser(delimiters=["="])
    parser.read(root / "settings.ini", encoding="utf-8")
    address, branch = parser["DEFAULT"]["git_url"], parser["DEFAULT"]["branch"]
    on_github = re.fullmatch(r"https://github\.com/([^/]+/[^/]+?)(\.git)?/?", address)
    fallback = f'"{address}"' if address else """input("metast's git URL, folder or wheel: ")"""
    for path in root.glob("nbs/**/*.ipynb"):
        if ".ipynb_checkpoints" in path.parts:
            continue
        notebook = nbformat.read(path, as_version=4)
        title, *rest = (c for c in notebook.cells if c.get("id") not in ("install", "badge"))
        opening = [nbformat.v4.new_code_cell(INSTALL.format(fallback=fallback), id="install")]
        if on_github:
            inside = path.relative_to(root).as_posix()
            badge = BADGE.format(repository=on_github[1], branch=branch, path=inside)
            opening.insert(0, nbformat.v4.new_markdown_cell(badge, id="badge"))
        notebook.cells = [title, *opening, *rest]
        notebook.metadata.update(accelerator="GPU", colab={"gpuType": "T4"})
        nbformat.write(notebook, path)


if __name__ == "__main__":
    prepare(Path(__file__).parents[1])
