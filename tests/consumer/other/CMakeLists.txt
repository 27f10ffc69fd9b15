add_library(other STATIC other.cc)
kiln_add_module(other calls.kiln)
