// Kernels and graphs written as C++ lambdas.
#pragma once

#include "kiln/dsl/control.h"
#include "kiln/dsl/graph.h"
#include "kiln/dsl/kernel.h"
#include "kiln/dsl/math.h"
#include "kiln/dsl/threads.h"
#include "kiln/dsl/tile.h"
#include "kiln/dsl/value.h"
#include "kiln/dsl/view.h"
#include "kiln/kiln.h"
