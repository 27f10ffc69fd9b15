# Mesa's software Vulkan driver. It has a prefix of its own because it pins its own LLVM.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mesa-lavapipe=26.2.3
