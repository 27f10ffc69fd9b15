# What `make dist` writes: a tarball of the installed tree, and a .deb with that tree in /usr.
set(CPACK_GENERATOR TXZ DEB)
set(CPACK_PACKAGE_FILE_NAME "kiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "remote compute daemon for GPUs")
set(CPACK_STRIP_FILES ON)
set(CPACK_THREADS 0)
set(CPACK_VERBATIM_VARIABLES ON)
# Whatever the umask.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_PACKAGE_CONTACT "Kiln's maintainers <kiln@example.com>"
    CACHE STRING "The maintainer that the .deb names")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
"Clients send kilnd kernels and arrays over gRPC. It compiles the kernels, runs
them on this machine's GPUs or its CPU, and streams the results back.

This package has the daemon and its systemd unit, the kiln command, and the C++
client library with its headers.")
# CPack would ask dpkg, and say i386 on a machine with none.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE amd64)
endif()
set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-standalone-sysusers | systemd-sysusers")
if(KILN_TOOLCHAIN)
  string(PREPEND CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= 2.28), ")
else()
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
endif()
# NVIDIA's Vulkan driver needs the first two. Mesa's are for AMD's and Intel's cards.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libegl1, libxext6, mesa-vulkan-drivers")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND "${PROJECT_SOURCE_DIR}/deploy/debian/")
file(GENERATE OUTPUT debian/shlibs CONTENT
     "libkiln $<TARGET_PROPERTY:kiln_client,SOVERSION> kiln (>= ${PROJECT_VERSION})\n")
list(APPEND CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${PROJECT_BINARY_DIR}/debian/shlibs")
set(CPACK_PRE_BUILD_SCRIPTS "${PROJECT_SOURCE_DIR}/deploy/debian/stage.cmake")
include(CPack)
