#pragma once

#define FAKE_PREFIX "mu"
#define FAKE_API(name) mu##name
#define FAKE_TYPE(name) MU##name
#include "vendor.h"
