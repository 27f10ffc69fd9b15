# A user's project. tests/e2e/test_consumer.py builds a copy against an installed Kiln.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES CXX)
find_package(kiln 0.1 REQUIRED)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Werror)

add_subdirectory(other)

add_executable(consumer consumer.cc)
target_link_libraries(consumer other)
kiln_add_module(consumer calls.kiln "2 odd names.kiln")
kiln_add_module(consumer other/calls.kiln NAMESPACE app::more HEADER app/more.h)

add_library(mistakes OBJECT EXCLUDE_FROM_ALL mistakes.cc)
kiln_add_module(mistakes calls.kiln)
