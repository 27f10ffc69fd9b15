#include "calls.kiln.h"

int OtherAnswer(const kiln::Client& gpu) { return calls::Answer(gpu).Download()[0]; }
