kiln_library(kiln_analysis
  SOURCES access.cc collisions.cc coverage.cc hazards.cc inequalities.cc lanes.cc linear.cc paths.cc
    prover.cc ranges.cc review_cooperation.cc review_races.cc uniformity.cc values.cc
  LINK kiln_ir absl::btree absl::flat_hash_set)
