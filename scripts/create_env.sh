#!/bin/sh
# Usage: create_env.sh FILE [FOLDER]
# Creates FOLDER, by default build/env, from a conda environment file, or brings it up to date. Run
# from the repository root.
set -eu
prefix=$PWD/${2:-build/env}

# A link stands for an environment that is kept elsewhere.
[ -L "$prefix" ] && exit

verb=create
[ -d "$prefix/conda-meta" ] && verb=update
for conda in micromamba mamba conda; do
  if command -v $conda >/dev/null; then
    export CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true
    exec $conda env $verb --quiet --prefix "$prefix" --file "$1"
  fi
done

python3 -m venv build/bootstrap
build/bootstrap/bin/pip install --quiet --requirement requirements/bootstrap.txt
exec build/bootstrap/bin/python scripts/install_with_rattler.py "$1" "$prefix"
