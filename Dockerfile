# docker build -t kiln .
# docs/deploy.md tells how to run it.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl make
# A machine that has built Kiln can mount its toolchain and its ccache over these. Both hold
# absolute paths, so it must then give its own paths here, the checkout's too.
ARG SOURCE=/src
ARG TOOLCHAIN=/cache/toolchain
ARG CCACHE_DIR=/cache/ccache
ENV LANG=C.UTF-8
WORKDIR ${SOURCE}
COPY . .
RUN --mount=type=cache,target=/cache,sharing=locked \
    mkdir -p "${TOOLCHAIN}" \
 && { test -e .toolchain || ln -s "${TOOLCHAIN}" .toolchain; } \
 && make install DESTDIR=/image \
 && install -D -m 644 deploy/container/nvidia_icd.json -t /image/etc/vulkan/icd.d \
 && install -D -m 644 deploy/container/10_nvidia.json -t /image/usr/share/glvnd/egl_vendor.d \
 && install -D -m 644 deploy/kilnd.toml -t /image/etc/kiln \
 # A container sees the host's cards on the bus even if it was given none.
 && sed -i 's/^require_gpu_if_present = true/#require_gpu_if_present = false/' /image/etc/kiln/kilnd.toml

FROM ${BASE}
# Mesa drives AMD's and Intel's cards. NVIDIA's container toolkit mounts NVIDIA's driver, but not the
# libEGL and libXext that it needs, and not always its two manifests.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libegl1 libxext6 mesa-vulkan-drivers \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && groupadd --gid 10001 kiln \
 && useradd --uid 10001 --gid kiln --home-dir /var/cache/kiln --shell /usr/sbin/nologin kiln \
 && install -d -o kiln -g kiln /var/cache/kiln
COPY --from=build /image /

# Some clouds mount NVIDIA's driver here, and leave the rest to the image.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Off loopback, kilnd refuses to start until it is given credentials or --insecure.
ENV KILN_CONFIG=/etc/kiln/kilnd.toml \
    KILN_LISTEN=0.0.0.0:7450 \
    XDG_CACHE_HOME=/var/cache/kiln \
    NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility
USER 10001:10001
EXPOSE 7450 9450
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["kiln", "health"]
ENTRYPOINT ["kilnd"]
