# The peers of `make bench-cpu`, and what its client needs. Kept apart as they bring LLVMs of their own.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11.17
  - numpy=2.4.6
  - libopenblas=0.3.34
  - libblas=*=*openblas
  - grpcio=1.83.1
  - protobuf=7.35.1
  - pocl-cpu=7.1
  - pyopencl=2026.1.3
  - pip=26.2.1
  - pip:
      - taichi==1.7.4
