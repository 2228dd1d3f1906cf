# The CPU environment. `./run` creates it on first use, and again when this file changes.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13  # the newest that conda-forge builds Detectron2 for
  - detectron2=0.6=cpu*
  - pytorch>=2.6
  - py-opencv
  - libopencv=*=headless*
  - numba
  - timm
  - safetensors
  - filelock
  - jinja2
  - flask
  - waitress
  - openpyxl
  - scipy
  - tabulate
  - onnx
  - onnxruntime
  - pip
  - pip:
      - av>=19
      - pi-heif
      - playwright  # for the tests
      - types-waitress
  # Development
  - pytest
  - pytest-xdist
  - scikit-image
  - ruff
  - mypy
  - types-pyyaml
  - types-tabulate
