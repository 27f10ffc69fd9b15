# An API server, for the slow tests of the Helm chart. Kept apart because it is large.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-server=1.34.3
  - etcd=3.4.16
