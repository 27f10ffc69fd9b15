find_package(CLI11 CONFIG REQUIRED)

add_executable(kiln-bench
  latency.cc main.cc ../client/cli/console.cc ../client/cli/local_daemon.cc)
target_link_libraries(kiln-bench PRIVATE kiln::client absl::cleanup absl::strings CLI11::CLI11)
kiln_embed(kiln-bench bench/stopping.kiln)
add_dependencies(tests kiln-bench)
