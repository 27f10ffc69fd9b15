cmake_minimum_required(VERSION 3.20)
project(gpt2 LANGUAGES CXX)

if(NOT TARGET kiln::client)
  find_package(kiln REQUIRED)
endif()
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
# Not every distribution gives PCRE2 a CMake package.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

add_executable(gpt2 main.cc model.cc tokenizer.cc)
kiln_add_module(gpt2 gpt2.kiln)
target_include_directories(gpt2 SYSTEM PRIVATE "${PCRE2_INCLUDE_DIR}")
target_link_libraries(gpt2 PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json "${PCRE2_LIBRARY}")
