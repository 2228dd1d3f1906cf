# The twin of environment.yml that `./run` takes where nvidia-smi lists a card.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11  # that of conda-forge's CUDA build of Detectron2
  - detectron2=0.6=cuda*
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
