// Found before NIXL's header of this name, which would make the build need Abseil. The other
// headers use these two macros, in code that the plug-in does not call.
#pragma once

#include <cassert>
#include <iostream>

#define NIXL_ERROR std::cerr
#define NIXL_ASSERT assert
