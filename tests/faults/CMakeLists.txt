kiln_library(kiln_faulty_device SOURCES faulty_device.cc LINK kiln_backends)

add_executable(kilnd-faulty faulty_daemon.cc)
target_link_libraries(kilnd-faulty PRIVATE kiln_daemon kiln_faulty_device kiln_health)
kiln_precompile(kilnd-faulty base)
add_dependencies(tests kilnd-faulty)
