# The programs that the files in deploy/ are written for, which tests/deploy runs them with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nginx=1.31.1
  - kubernetes-helm=4.2.0
  - docker-compose=5.5.1
