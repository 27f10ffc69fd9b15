# Builds with the conda-forge toolchain that `make` creates, with no environment activated.
file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}/../.toolchain" KILN_TOOLCHAIN)
set(prefix "${KILN_TOOLCHAIN}/build")

set(CMAKE_C_COMPILER "${prefix}/bin/x86_64-conda-linux-gnu-gcc")
set(CMAKE_CXX_COMPILER "${prefix}/bin/x86_64-conda-linux-gnu-g++")
set(CMAKE_MAKE_PROGRAM "${prefix}/bin/ninja" CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER_LAUNCHER "${prefix}/bin/ccache" "base_dir=${CMAKE_SOURCE_DIR}"
    hash_dir=false sloppiness=pch_defines,time_macros,include_file_mtime,include_file_ctime)
set(CMAKE_PREFIX_PATH "${prefix}")
set(CMAKE_IGNORE_PREFIX_PATH /usr /usr/local /)
set(CMAKE_BUILD_RPATH "${prefix}/lib")
set(KILN_LAVAPIPE_ICD "${KILN_TOOLCHAIN}/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json"
    CACHE FILEPATH "The manifest of the software Vulkan driver to use where there is no GPU")
