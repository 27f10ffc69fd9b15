find_package(CLI11 CONFIG REQUIRED)

add_executable(kiln-bench
  latency.cc main.cc ../client/cli/console.cc ../client/cli/local_daemon.cc)
target_link_libraries(kiln-bench PRIVATE kiln::client absl::cleanup absl::strings CLI11::CLI11)
target_sources(kiln-bench PRIVATE echo.cc pipelining.cc transfers.cc)
target_link_libraries(kiln-bench PRIVATE gRPC::grpc++)
kiln_precompile(kiln-bench rpc)
kiln_embed(kiln-bench bench/stopping.kiln)
add_dependencies(tests kiln-bench)
