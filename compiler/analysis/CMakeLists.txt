kiln_library(kiln_analysis
  SOURCES access.cc coverage.cc linear.cc prover.cc ranges.cc values.cc
  LINK kiln_ir absl::btree absl::flat_hash_set)
