# Runs at installation, and adds the toolchain's libraries that the programs and libkiln need.
# install.cmake sets the variables whose names begin with kiln_.
cmake_policy(VERSION 3.25)

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

# glibc stays behind, as the machine's GPU driver needs the machine's own.
function(find_libraries result)
  file(GET_RUNTIME_DEPENDENCIES RESOLVED_DEPENDENCIES_VAR found ${ARGN}
       PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util))\\.so"
       DIRECTORIES "${kiln_toolchain}/lib")
  list(TRANSFORM found REPLACE "^.*/" "")
  list(REMOVE_DUPLICATES found)
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# Those of each conda package that one of `libraries` is from.
function(install_licences libraries)
  file(GLOB records "${kiln_toolchain}/conda-meta/*.json")
  foreach(record IN LISTS records)
    file(READ "${record}" json)
    string(REGEX MATCHALL "\"lib/lib[^/\"]+" holds "${json}")
    list(TRANSFORM holds REPLACE "^\"lib/" "")
    set(others ${holds})
    list(REMOVE_ITEM others ${libraries})
    if("${others}" STREQUAL "${holds}")
      continue()
    endif()
    string(JSON package GET "${json}" name)
    string(JSON unpacked GET "${json}" link source)
    # Most have them only in the client's package cache, and GCC's only in the environment.
    file(GLOB texts "${unpacked}/info/licenses/*")
    string(REGEX MATCHALL "\"share/licenses/[^\"]+" installed "${json}")
    list(TRANSFORM installed REPLACE "^\"" "${kiln_toolchain}/")
    if(NOT texts AND NOT installed)
      message(WARNING "The licence of ${package} is left out: ${unpacked} has none")
    endif()
    list(REMOVE_DUPLICATES installed)
    file(INSTALL ${texts} ${installed} MESSAGE_NEVER
         DESTINATION "${CMAKE_INSTALL_PREFIX}/share/doc/kiln/licenses/${package}")
  endforeach()
endfunction()

# Writes patchelf's table of new names for all that `libraries` define. What they instantiate of the
# standard library is everyone's, and keeps its name.
function(write_symbol_table table libraries)
  list(TRANSFORM libraries PREPEND "${kiln_toolchain}/lib/")
  run("${kiln_nm}" --dynamic --defined-only --format=just-symbols ${libraries})
  string(REGEX REPLACE "@[^\n]*" "" output "${output}")
  string(REGEX MATCHALL "[^\n]+" symbols "${output}")
  list(REMOVE_DUPLICATES symbols)
  set(ours ${symbols})
  list(FILTER ours INCLUDE REGEX "^_Z.*(absl|google|grpc|re2|upb)")
  list(FILTER symbols EXCLUDE
       REGEX "^_Z.*(absl|google|grpc|re2|upb)|^_Z[A-Z]*(S[a-z]|9__gnu_cxx|n[aw]|d[al])|^_[^Z]|[.]")
  list(APPEND symbols ${ours})
  list(TRANSFORM symbols REPLACE "^(.+)$" "\\1 kiln.\\1\n")
  list(JOIN symbols "" text)
  file(WRITE "${table}" "${text}")
endfunction()

# conda writes the environment's folder into its libraries, and Vulkan's loader and OpenSSL look there
# for drivers and settings. On another machine, anyone may be able to make a folder of that name.
function(forget_toolchain files)
  string(LENGTH "${kiln_toolchain}" length)
  string(REPEAT "/" ${length} padding)
  string(SUBSTRING "/nonexistent${padding}" 0 ${length} nowhere)
  string(REGEX REPLACE "[].*^$|[\\]" "\\\\\\0" pattern "${kiln_toolchain}")
  execute_process(COMMAND env LC_ALL=C sed -i "s|${pattern}|${nowhere}|g" ${files}
                  COMMAND_ERROR_IS_FATAL ANY)
endfunction()

find_libraries(all EXECUTABLES ${kiln_programs} LIBRARIES "${kiln_library}" MODULES ${kiln_jit})
# A program that links libkiln may have its own protobuf, gRPC or OpenSSL, and the loader would mix
# the two by the names of files and symbols. So all that libkiln loads gets new ones, but for the C++
# runtime, which must be shared and has a folder that holds nothing else.
set(runtime libstdc++.so.6 libgcc_s.so.1)
find_libraries(private LIBRARIES "${kiln_library}")
list(REMOVE_ITEM private ${runtime})

set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
set(renames "")
set(bundled "")
if(kiln_jit)
  set(bundled "${root}/lib/kiln/libkiln-jit.so")
endif()
foreach(name IN LISTS all)
  if(name IN_LIST runtime)
    file(INSTALL "${kiln_toolchain}/lib/${name}" FOLLOW_SYMLINK_CHAIN MESSAGE_NEVER
         DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/kiln/runtime")
    continue()
  endif()
  file(REAL_PATH "${kiln_toolchain}/lib/${name}" original)
  if(name IN_LIST private)
    string(REGEX REPLACE "^lib" "libkiln-" renamed "${name}")
    list(APPEND renames --replace-needed "${name}" "${renamed}")
    set(name "${renamed}")
  endif()
  file(INSTALL "${original}" RENAME "${name}" TYPE FILE MESSAGE_NEVER
       DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/kiln")
  list(APPEND bundled "${root}/lib/kiln/${name}")
endforeach()
forget_toolchain("${bundled}")
# Before patchelf, as strip can damage what that has moved.
if(CMAKE_INSTALL_DO_STRIP)
  list(TRANSFORM runtime PREPEND "${root}/lib/kiln/runtime/" OUTPUT_VARIABLE files)
  run("${kiln_strip}" ${bundled} ${files})
endif()

cmake_path(GET kiln_library FILENAME library)
set(own "${root}/bin/kilnd" "${root}/bin/kiln" "${root}/lib/${library}")
set(table "${root}/lib/kiln/symbols")
write_symbol_table("${table}" "${private}")
run("${kiln_patchelf}" --rename-dynamic-symbols "${table}" ${own} ${bundled})
file(REMOVE "${table}")
run("${kiln_patchelf}" ${renames} ${own} ${bundled})
foreach(file IN LISTS bundled)
  cmake_path(GET file FILENAME name)
  run("${kiln_patchelf}" --set-soname "${name}" "${file}")
endforeach()
# The toolchain's compiler adds its own folder to every run path, unknown to CMake.
run("${kiln_patchelf}" --force-rpath --set-rpath "$ORIGIN/../lib/kiln:$ORIGIN/../lib/kiln/runtime"
    ${own})
if(kiln_jit)
  run("${kiln_patchelf}" --force-rpath --set-rpath "$ORIGIN:$ORIGIN/runtime"
      "${root}/lib/kiln/libkiln-jit.so")
  # It holds LLVM.
  list(APPEND all libLLVMCore.a)
endif()

install_licences("${all}")
