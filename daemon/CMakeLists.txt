find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)

# This and kiln_config_file stand apart, so that their libraries' headers are seldom compiled.
kiln_library(kiln_log
  SOURCES errors.cc log.cc
  LINK absl::cord absl::log absl::log_globals absl::log_initialize absl::log_sink_registry
       absl::status nlohmann_json::nlohmann_json utf8_range::utf8_validity)

kiln_library(kiln_runtime PRECOMPILE proto
  SOURCES disk_cache.cc metrics.cc runtime/bind.cc runtime/candidates.cc
          runtime/compile_pool.cc runtime/compute_calls.cc runtime/faults.cc runtime/interpreter.cc
          runtime/job.cc runtime/launcher.cc runtime/lookahead.cc runtime/programs.cc
          runtime/race.cc runtime/recorder.cc runtime/runner.cc runtime/runtime.cc
          runtime/scheduler.cc runtime/trial.cc runtime/tuner.cc runtime/values.cc runtime/views.cc
          runtime/winners.cc runtime/workspace.cc runtime/workspace_calls.cc
          runtime/array_call.cc runtime/download_call.cc runtime/upload_call.cc runtime/uploads.cc
          runtime/write_log.cc
          runtime/allowance.cc runtime/devices.cc runtime/fair_queue.cc runtime/guarded_device.cc
          runtime/recovery.cc runtime/tenant.cc
          runtime/active_runs.cc runtime/activity_calls.cc
  LINK kiln_backends kiln_codegen kiln_frontend kiln_log kiln_plan absl::any_invocable absl::cleanup
       absl::cord absl::log OpenSSL::Crypto prometheus-cpp::pull utf8_range::utf8_validity)

target_sources(kiln_runtime PRIVATE
  runtime/batcher.cc runtime/execute_call.cc runtime/operation.cc runtime/outbox.cc
  runtime/precedence.cc runtime/stream_log.cc runtime/task.cc)

kiln_library(kiln_config_file
  SOURCES config_file.cc units.cc
  LINK kiln_credentials kiln_log tomlplusplus::tomlplusplus)

kiln_library(kiln_rpc PRECOMPILE rpc
  SOURCES access.cc rpc/admin_service.cc rpc/gate.cc rpc/server.cc rpc/status.cc
          rpc/connections.cc rpc/parsed_size.cc
  LINK kiln_credentials kiln_grpc kiln_runtime gRPC::grpc++_reflection)

# An object library, because nothing refers to it: it only registers itself for reflection.
add_library(kiln_health OBJECT rpc/health.proto)
protobuf_generate(TARGET kiln_health APPEND_PATH PROTOC_OUT_DIR "${PROJECT_BINARY_DIR}/generated")
target_compile_options(kiln_health PRIVATE -w)
kiln_precompile(kiln_health proto)

kiln_library(kiln_daemon PRECOMPILE proto
  SOURCES config.cc doctor.cc main.cc reload.cc service_manager.cc
  LINK kiln_config_file kiln_rpc CLI11::CLI11)

add_executable(kilnd kilnd.cc)
target_link_libraries(kilnd PRIVATE kiln_daemon kiln_health)
kiln_precompile(kilnd base)

file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/kiln/version.h"
     CONTENT "#pragma once\n#define KILN_VERSION \"${PROJECT_VERSION}\"\n")
