# What `make lint` runs. Kept apart so that building never downloads it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  - clang=22.1.0
  - buf=1.66.0
  - shellcheck=0.11.0
  - ruff=0.16.9
  - mypy=2.3.0
  - python=3.11.17
  - numpy=2.4.6
