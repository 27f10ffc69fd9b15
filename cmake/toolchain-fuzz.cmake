# libFuzzer needs clang. The linters' one compiles against the C and C++ libraries of the build
# environment, which its packages were made for.
include("${CMAKE_CURRENT_LIST_DIR}/toolchain.cmake")

set(triple x86_64-conda-linux-gnu)
set(CMAKE_C_COMPILER "${KILN_TOOLCHAIN}/lint/bin/clang-22")
set(CMAKE_CXX_COMPILER "${KILN_TOOLCHAIN}/lint/bin/clang++-22")
set(CMAKE_SYSROOT "${prefix}/${triple}/sysroot")
set(CMAKE_AR "${prefix}/bin/${triple}-ar" CACHE FILEPATH "")
set(CMAKE_RANLIB "${prefix}/bin/${triple}-ranlib" CACHE FILEPATH "")
set(CMAKE_C_FLAGS_INIT "--no-default-config --gcc-toolchain=${prefix}")
# From version 18 on, clang mangles some of abseil's templates differently from GCC.
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT} -fclang-abi-compat=17 -Xclang -fno-pch-timestamp")
set(CMAKE_EXE_LINKER_FLAGS_INIT "--ld-path=${prefix}/bin/${triple}-ld -L${prefix}/lib")
# clang's precompiled headers hold absolute paths, so checkouts cannot share them through ccache.
list(FILTER CMAKE_CXX_COMPILER_LAUNCHER EXCLUDE REGEX "^base_dir=")
