add_library(kiln_dsl OBJECT
  entry.cc expressions.cc lower.cc signature.cc spelling.cc statements.cc trace.cc writer.cc)
target_include_directories(kiln_dsl PRIVATE ../../include)
target_link_libraries(kiln_dsl PRIVATE kiln_lang absl::flat_hash_map absl::flat_hash_set)
kiln_precompile(kiln_dsl proto)
