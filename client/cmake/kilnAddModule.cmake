# kiln_add_module(TARGET FILE... [NAMESPACE name] [HEADER name.h])
#
# Checks each .kiln file when TARGET is built, and generates `FILE.h`, with a function for each
# kernel and graph. TARGET, and whatever links it, gets the headers and kiln::client.
function(kiln_add_module target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAMESPACE;HEADER" "")
  list(LENGTH arg_UNPARSED_ARGUMENTS count)
  if(NOT TARGET "${target}" OR count EQUAL 0 OR arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "Define the target first, then call "
                        "kiln_add_module(TARGET FILE... [NAMESPACE name] [HEADER name.h])")
  elseif(count GREATER 1 AND (DEFINED arg_NAMESPACE OR DEFINED arg_HEADER))
    message(FATAL_ERROR "kiln_add_module takes NAMESPACE and HEADER with only one file")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/kiln_modules/${target}")
  foreach(file IN LISTS arg_UNPARSED_ARGUMENTS)
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    cmake_path(GET file FILENAME name)
    set(header "${name}.h")
    if(DEFINED arg_HEADER)
      set(header "${arg_HEADER}")
    endif()
    # Unlike a source of TARGET, a target of its own can be made from any directory.
    string(MD5 key "${header}")
    string(SUBSTRING "${key}" 0 8 key)
    set(generator "${target}_kiln_${key}")
    if(TARGET "${generator}")
      message(FATAL_ERROR "${target} has a ${header} already; "
                          "give ${file} a HEADER and a NAMESPACE of its own")
    endif()
    set(flags "")
    if(DEFINED arg_NAMESPACE)
      set(flags --namespace "${arg_NAMESPACE}")
    endif()
    set(output "${folder}/${header}")
    cmake_path(GET output PARENT_PATH parent)
    add_custom_command(OUTPUT "${output}" DEPENDS "${file}" kiln::kiln
      COMMAND "${CMAKE_COMMAND}" -E make_directory "${parent}"
      COMMAND kiln::kiln generate "${file}" -o "${output}" ${flags}
      COMMENT "Generating ${header}" VERBATIM)
    add_custom_target("${generator}" DEPENDS "${output}")
    add_dependencies("${target}" "${generator}")
  endforeach()

  # target_link_libraries would have to use the same one of its two forms as the caller does.
  foreach(scope "" INTERFACE_)
    set_property(TARGET "${target}" APPEND PROPERTY ${scope}LINK_LIBRARIES kiln::client)
    set_property(TARGET "${target}" APPEND
                 PROPERTY ${scope}INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${folder}>")
  endforeach()
endfunction()
