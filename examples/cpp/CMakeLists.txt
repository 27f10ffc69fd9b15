# A project of its own, given an installed Kiln:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/typed_blur
cmake_minimum_required(VERSION 3.20)
project(kiln_examples LANGUAGES CXX)

# Kiln's own build has it already.
if(NOT TARGET kiln::client)
  find_package(kiln REQUIRED)
endif()

add_executable(typed_blur typed_blur.cc)
kiln_add_module(typed_blur blur.kiln)

add_executable(heat heat.cc)
target_link_libraries(heat PRIVATE kiln::client)
