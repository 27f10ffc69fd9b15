# Everything that builds and tests Kiln. `make` creates it in .toolchain/build on first use.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Compiler and build tools. The old sysroot lets the programs run on any glibc from 2.28.
  - gxx_linux-64=15.3.0
  - sysroot_linux-64=2.28
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - patchelf=0.19.2
  # Libraries
  - libgrpc=1.83.1
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - openssl=3.6.5
  - zlib=1.3.2
  - glslang=16.6.0
  - spirv-tools=2026.4
  - libvulkan-headers=1.4.341.0
  - libvulkan-loader=1.4.341.0
  - vulkan-memory-allocator=3.3.0
  - llvmdev=21.1.8
  - tbb-devel=2023.1.0
  - wgpu-native=27.0.4.0
  - webgpu-headers=0.0.0.2024.11.12.bac5208
  - prometheus-cpp=1.3.0
  - cli11=2.7.2
  - tomlplusplus=3.3.0
  - nlohmann_json=3.12.0
  - libpng=1.6.59
  - libjpeg-turbo=3.2.0
  - libzip=1.12.1
  # The GPT-2 example
  - pcre2=10.47
  # Tests
  - gtest=1.18.0
  - vulkan-validation-layers=1.4.341.0
  - grpcurl=1.9.3
  - prometheus=2.34.0
  - python=3.11.17
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - numpy=2.4.6
  - scipy=1.17.1
  - pillow=12.3.0
  - pyyaml=6.0.3
  - safetensors=0.8.0
  - huggingface_hub=1.32.0
  - tokenizers=0.23.1
  - grpcio=1.83.1
  - protobuf=7.35.1
