# Gives kilnd the AMD and Intel GPUs, which the image's Mesa drives.
services:
  kilnd:
    environment:
      KILN_REQUIRE_GPU: "1"
    devices:
      - /dev/dri:/dev/dri
    # The group of the render nodes has a different number on each host.
    group_add:
      - ${RENDER_GID:?set it to the output of stat -c %g /dev/dri/renderD128}
