"""Rerun the notebooks named on the command line and store their outputs, without progress bars."""

import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbdev.clean import nbdev_clean

os.environ["TQDM_DISABLE"] = "1"
for path in map(Path, sys.argv[1:]):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=path.parent)
    nbformat.write(notebook, path)
    nbdev_clean(str(path))
