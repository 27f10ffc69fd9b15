# CPack runs this on the installed tree before it packs it. It adds what only the .deb has.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()
set(root "${CPACK_TEMPORARY_DIRECTORY}")
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS ${CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
file(COPY "${root}/usr/share/kiln/kilnd.toml" DESTINATION "${root}/etc/kiln")
file(COPY "${CMAKE_CURRENT_LIST_DIR}/copyright" DESTINATION "${root}/usr/share/doc/kiln"
     NO_SOURCE_PERMISSIONS)
