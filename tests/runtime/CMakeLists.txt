kiln_library(kiln_local_call PRECOMPILE proto SOURCES leftovers.cc local_call.cc LINK kiln_runtime)
if(NOT KILN_FUZZ)
  kiln_test(runtime_test SOURCES stress_test.cc withdraw_test.cc
    LINK kiln_faulty_device kiln_local_call)
endif()
