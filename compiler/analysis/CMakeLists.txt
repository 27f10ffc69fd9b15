kiln_library(kiln_analysis
  SOURCES access.cc coverage.cc hazards.cc linear.cc prover.cc ranges.cc
    review_cooperation.cc review_races.cc uniformity.cc values.cc
  LINK kiln_ir absl::btree absl::flat_hash_set)
