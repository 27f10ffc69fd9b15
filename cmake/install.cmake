# What `make install` and `make dist` hold. The tree is relocatable.
set_target_properties(kilnd kiln kiln_client PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/kiln")
install(TARGETS kilnd kiln kiln_client RUNTIME_DEPENDENCY_SET libraries
        RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY client/include/kiln DESTINATION include)
install(DIRECTORY proto/kiln DESTINATION share/kiln/proto)
install(DIRECTORY examples DESTINATION share/kiln USE_SOURCE_PERMISSIONS)
install(DIRECTORY docs DESTINATION share/doc/kiln)
install(FILES README.md DESTINATION share/doc/kiln OPTIONAL)

# The toolchain's libraries go along, into a folder where they shadow none of the system's. glibc
# stays behind, as the machine's GPU driver needs the machine's own.
if(KILN_TOOLCHAIN)
  install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib/kiln
          PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util))\\.so"
          DIRECTORIES "${KILN_TOOLCHAIN}/build/lib")
  # Its compiler adds the toolchain to every rpath, unknown to CMake.
  find_program(KILN_PATCHELF patchelf REQUIRED)
  foreach(file bin/kilnd bin/kiln lib/$<TARGET_FILE_NAME:kiln_client>)
    install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
      COMMAND \"${KILN_PATCHELF}\" --force-rpath --set-rpath \$ORIGIN/../lib/kiln
              \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${file}\")")
  endforeach()
endif()

set(CPACK_GENERATOR TXZ)
set(CPACK_PACKAGE_FILE_NAME "kiln-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_STRIP_FILES ON)
set(CPACK_THREADS 0)
include(CPack)
