kiln_library(kiln_plan
  SOURCES fuse.cc group.cc join.cc loop.cc splice.cc survey.cc
  LINK kiln_codegen)
