kiln_library(kiln_ir
  SOURCES builder.cc evaluate.cc ir.cc print.cc scalar.cc validate.cc
  LINK absl::flat_hash_map absl::status absl::statusor absl::str_format absl::strings)
