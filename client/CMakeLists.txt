add_subdirectory(src/dsl)
add_subdirectory(src/files)

add_library(kiln_client_objects OBJECT
  src/admin.cc src/client.cc src/connection.cc src/dialer.cc src/error.cc src/future.cc
  src/health.cc src/host_array.cc src/module.cc src/run.cc src/wire.cc)
target_sources(kiln_client_objects PRIVATE
  src/collector.cc src/link.cc src/pending.cc src/pipeline.cc src/request.cc src/resident.cc)
target_sources(kiln_client_objects PRIVATE src/bulk.cc src/convoy.cc src/slice.cc src/transfer.cc)
target_include_directories(kiln_client_objects PUBLIC include)
target_link_libraries(kiln_client_objects
  PRIVATE kiln_credentials kiln_grpc utf8_range::utf8_validity absl::cord absl::strings absl::str_format
          absl::cleanup absl::flat_hash_map absl::flat_hash_set)
kiln_precompile(kiln_client_objects rpc)
target_sources(kiln_client_objects PRIVATE src/inspect.cc)
target_link_libraries(kiln_client_objects INTERFACE kiln_files $<TARGET_OBJECTS:kiln_files>)

add_library(kiln_client SHARED)
add_library(kiln::client ALIAS kiln_client)
target_link_libraries(kiln_client PRIVATE kiln_client_objects kiln_dsl)
target_include_directories(kiln_client PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
# A linker with a sysroot, as conda-forge's is, does not follow the library's own run path.
target_link_options(kiln_client
  INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath-link,$<TARGET_FILE_DIR:gRPC::grpc++>>")
target_compile_features(kiln_client PUBLIC cxx_std_20)
set_target_properties(kiln_client PROPERTIES OUTPUT_NAME kiln
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# The command has the library's objects built in. The frontend needs the protos too, and protobuf
# refuses a process that holds two copies of them.
add_executable(kiln
  cli/admin.cc cli/arguments.cc cli/commands.cc cli/console.cc cli/format.cc cli/identity.cc
  cli/local_daemon.cc cli/main.cc cli/outputs.cc cli/session.cc cli/source.cc)
target_link_libraries(kiln PRIVATE kiln_client_objects kiln_frontend absl::log_globals absl::time)
target_sources(kiln PRIVATE
  cli/inputs.cc cli/progress.cc cli/put.cc cli/run.cc cli/table.cc cli/top.cc cli/workspace.cc)
target_link_libraries(kiln PRIVATE utf8_range::utf8_validity)
set_property(SOURCE cli/main.cc PROPERTY COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
kiln_precompile(kiln proto)

# Typed calls.
target_sources(kiln PRIVATE cli/cpp_text.cc cli/generate.cc cli/typed_function.cc)
add_executable(kiln::kiln ALIAS kiln)
include(cmake/kilnAddModule.cmake)
