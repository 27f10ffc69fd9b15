set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")

kiln_library(kiln_proto PRECOMPILE proto
  SOURCES kiln/v1/array.proto kiln/v1/compute.proto kiln/v1/error.proto kiln/v1/ir.proto
          kiln/v1/activity.proto kiln/v1/admin.proto kiln/v1/signature.proto
  LINK protobuf::libprotobuf)
target_include_directories(kiln_proto SYSTEM PUBLIC "${generated}")
protobuf_generate(TARGET kiln_proto IMPORT_DIRS . PROTOC_OUT_DIR "${generated}")

kiln_library(kiln_grpc PRECOMPILE rpc
  SOURCES kiln/v1/admin.proto kiln/v1/compute.proto
  LINK kiln_proto gRPC::grpc++)
protobuf_generate(TARGET kiln_grpc LANGUAGE grpc GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>"
  IMPORT_DIRS . PROTOC_OUT_DIR "${generated}")

target_compile_options(kiln_proto PRIVATE -w)
target_compile_options(kiln_grpc PRIVATE -w)
# protoc's files define the same names.
set_target_properties(kiln_proto kiln_grpc PROPERTIES UNITY_BUILD OFF)
