# Gives kilnd the NVIDIA cards. The host needs the NVIDIA Container Toolkit.
services:
  kilnd:
    environment:
      KILN_REQUIRE_GPU: "1"
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              # The Vulkan driver is mounted only with `graphics`.
              capabilities: [gpu, compute, graphics, utility]
