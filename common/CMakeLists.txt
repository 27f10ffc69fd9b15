find_package(OpenSSL REQUIRED)

# What both ends of a connection know of credentials.
kiln_library(kiln_credentials
  SOURCES credentials.cc pem.cc
  LINK absl::statusor absl::strings OpenSSL::Crypto OpenSSL::SSL)
