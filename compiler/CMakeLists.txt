add_subdirectory(lang)

# The frontend: everything that `kiln check` needs.
add_subdirectory(ir)
add_subdirectory(analysis)
add_subdirectory(check)
add_library(kiln_frontend INTERFACE)
target_link_libraries(kiln_frontend INTERFACE kiln_lang kiln_ir kiln_analysis kiln_check)
