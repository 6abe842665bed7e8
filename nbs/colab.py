"""Give every notebook what Colab needs: an install cell, a GPU, a badge and the next page."""

import re
from configparser import ConfigParser
from itertools import zip_longest
from pathlib import Path

import nbformat
import yaml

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
BADGE = "[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]({link})"
COLAB = "https://colab.research.google.com/github/{repository}/blob/{branch}/"
# The class hides this on the site, which has its own links. Notebooks ignore it.
NEXT = '<div class="d-none">\n\n**Next:** {where}\n\n</div>'
UPLOAD = "*{title}*, in `{path}`. On Colab, open a linked notebook with File > Upload notebook."


def reading_order(root: Path) -> list[Path]:
    "The notebooks under `root`, as the site's sidebar lists them."

    def pages(entry: str | list | dict) -> list[Path]:
        if isinstance(entry, dict):
            return pages(entry["contents"])
        if isinstance(entry, list):
            return [page for part in entry for page in pages(part)]
        return sorted(p for p in root.glob("nbs/" + entry.replace("**", "**/*")) if is_page(p))

    return pages(yaml.safe_load((root / "nbs/_quarto.yml").read_bytes())["website"]["sidebar"])


def is_page(path: Path) -> bool:
    return path.suffix == ".ipynb" and ".ipynb_checkpoints" not in path.parts


def prepare(root: Path) -> None:
    "Rewrite the first and last cells of the notebooks under `root`, as its settings.ini says."
    parser = ConfigParser(delimiters=["="])
    parser.read(root / "settings.ini", encoding="utf-8")
    address, branch = parser["DEFAULT"]["git_url"], parser["DEFAULT"]["branch"]
    on_github = re.fullmatch(r"https://github\.com/([^/]+/[^/]+?)(\.git)?/?", address)
    fallback = f'"{address}"' if address else """input("metast's git URL, folder or wheel: ")"""
    colab = on_github and COLAB.format(repository=on_github[1], branch=branch)
    notebooks = {path: nbformat.read(path, as_version=4) for path in reading_order(root)}
    for (path, notebook), following in zip_longest(notebooks.items(), [*notebooks][1:]):
        ours = "install", "badge", "next"
        title, *rest = (c for c in notebook.cells if c.get("id") not in ours)
        opening = [nbformat.v4.new_code_cell(INSTALL.format(fallback=fallback), id="install")]
        if colab:
            badge = BADGE.format(link=colab + path.relative_to(root).as_posix())
            opening.insert(0, nbformat.v4.new_markdown_cell(badge, id="badge"))
        if following:
            name = notebooks[following].cells[0].source.splitlines()[0].removeprefix("# ")
            inside = following.relative_to(root).as_posix()
            where = (
                f"[{name}]({colab}{inside})" if colab else UPLOAD.format(title=name, path=inside)
            )
            rest.append(nbformat.v4.new_markdown_cell(NEXT.format(where=where), id="next"))
        notebook.cells = [title, *opening, *rest]
        notebook.metadata.update(accelerator="GPU", colab={"gpuType": "T4"})
        nbformat.write(notebook, path)


if __name__ == "__main__":
    prepare(Path(__file__).parents[1])
