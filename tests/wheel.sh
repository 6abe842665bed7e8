#!/usr/bin/env bash
# Build a wheel, install it in a new environment outside the checkout, and run the demo there.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
.venv/bin/python -m build --quiet --outdir "$scratch"
.venv/bin/python -m venv --without-pip "$scratch/env"
.venv/bin/python -m pip --python "$scratch/env" install --quiet --no-compile \
    "${TORCH:-torch}" "$scratch"/metast-*.whl
cd "$scratch"
unset PYTHONPATH
OMP_NUM_THREADS=1 env/bin/metast demo --preset smoke | tee demo.txt
grep -q "SNIPS test F1" demo.txt
env/bin/python - <<'PYTHON'
from importlib.resources import files
from importlib.util import find_spec

from metast.data.benchmarks import sources
from metast.experiments.runner import stored

assert not find_spec("nbdev") and not find_spec("fastcore")
assert "site-packages" in str(files("metast")) and (files("metast") / "py.typed").is_file()
assert stored("results") and sources("conll03_en", "train")
PYTHON
