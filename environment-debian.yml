# What Debian 12 has only in older versions, and a Python that lives in the same prefix.
# scripts/create_debian_env.sh finds the rest of environment.yml elsewhere.
name: tenon
channels:
  - conda-forge
dependencies:
  - libprotobuf=6.33
  - libabseil=20260107
  - libhwy=1.3
  - python=3.11
  - pip
