add_executable(kiln-counter counter.cc)
target_link_libraries(kiln-counter PRIVATE kiln::client)
add_dependencies(tests kiln-counter)
