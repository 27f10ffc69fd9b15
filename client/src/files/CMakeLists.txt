# Apart from the rest of libkiln, so that the fuzzers can have it without gRPC.
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(libzip CONFIG REQUIRED)

add_library(kiln_files OBJECT
  array_file.cc draft.cc input.cc jpeg.cc layout.cc npy.cc npz.cc png.cc safetensors.cc stack.cc
  stored_array.cc write.cc)
target_include_directories(kiln_files PUBLIC ../../include)
target_link_libraries(kiln_files PRIVATE absl::strings JPEG::JPEG PNG::PNG libzip::zip)
kiln_precompile(kiln_files proto)
