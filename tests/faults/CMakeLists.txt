add_executable(kilnd-faulty faulty_daemon.cc)
target_link_libraries(kilnd-faulty PRIVATE kiln_daemon kiln_health)
kiln_precompile(kilnd-faulty base)
add_dependencies(tests kilnd-faulty)
