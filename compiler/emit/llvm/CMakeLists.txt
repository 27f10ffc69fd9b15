kiln_library(kiln_emit_llvm
  SOURCES arithmetic.cc control.cc frame.cc memory.cc module.cc status.cc subgroup.cc text.cc
  LINK kiln_analysis)
