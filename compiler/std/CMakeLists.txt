# The standard library's text, in a target of its own so that an edit compiles nothing else.
file(GLOB files CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/*.kiln")
list(FILTER files EXCLUDE REGEX "/(math|prelude)\\.kiln$")
add_custom_command(OUTPUT files.cc DEPENDS ${files} embed.cmake
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${files}" -DOUTPUT=files.cc
          -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake"
  VERBATIM)
add_library(kiln_std STATIC files.cc)
set_target_properties(kiln_std PROPERTIES UNITY_BUILD OFF)
