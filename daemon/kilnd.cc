#include "daemon/main.h"

int main(int argc, char** argv) { return kiln::daemon::Main(argc, argv, kiln::backend::Discover); }
