#pragma once

#define FAKE_PREFIX "cu"
#define FAKE_API(name) cu##name
#define FAKE_TYPE(name) CU##name
#include "vendor.h"
