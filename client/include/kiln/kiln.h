// All of libkiln.
#pragma once

#include "kiln/array.h"
#include "kiln/client.h"
#include "kiln/error.h"
#include "kiln/files.h"
#include "kiln/host_array.h"
#include "kiln/module.h"
