# What `make install` and `make dist` hold. The tree is relocatable.
set_target_properties(kilnd kiln kiln_client PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS kilnd kiln kiln_client RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
if(KILN_CPU)
  set_target_properties(kiln_jit PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS kiln_jit LIBRARY DESTINATION lib/kiln)
endif()
install(DIRECTORY client/include/kiln DESTINATION include)
install(DIRECTORY proto/kiln DESTINATION share/kiln/proto)
install(FILES deploy/grafana/dashboards/kiln.json deploy/prometheus/alerts.yml
        DESTINATION share/kiln/monitoring)
install(DIRECTORY examples DESTINATION share/kiln USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs DESTINATION share/doc/kiln)
install(FILES README.md DESTINATION share/doc/kiln OPTIONAL)
install(FILES deploy/kilnd.toml DESTINATION share/kiln)
install(FILES deploy/systemd/kilnd.service deploy/systemd/kilnd-nvidia.service
        DESTINATION lib/systemd/system)
install(FILES deploy/systemd/kiln.sysusers DESTINATION lib/sysusers.d RENAME kiln.conf)

include(CMakePackageConfigHelpers)
configure_file(client/cmake/kilnConfig.cmake.in package/kilnConfig.cmake @ONLY)
write_basic_package_version_file("${PROJECT_BINARY_DIR}/package/kilnConfigVersion.cmake"
                                 COMPATIBILITY SameMinorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION lib/cmake/kiln)
install(FILES client/cmake/kilnAddModule.cmake DESTINATION lib/cmake/kiln)

if(KILN_TOOLCHAIN)
  find_program(KILN_PATCHELF patchelf REQUIRED)
  install(CODE "
    set(kiln_toolchain [[${KILN_TOOLCHAIN}/build]])
    set(kiln_programs [[$<TARGET_FILE:kilnd>]] [[$<TARGET_FILE:kiln>]])
    set(kiln_library [[$<TARGET_FILE:kiln_client>]])
    set(kiln_jit [[$<$<BOOL:${KILN_CPU}>:$<TARGET_FILE:kiln_jit>>]])
    set(kiln_nm [[${CMAKE_NM}]])
    set(kiln_patchelf [[${KILN_PATCHELF}]])
    set(kiln_strip [[${CMAKE_STRIP}]])
    set(CMAKE_OBJDUMP [[${CMAKE_OBJDUMP}]])")
  install(SCRIPT cmake/bundle.cmake)
endif()

include(cmake/package.cmake)
