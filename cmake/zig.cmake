# A toolchain of Zig's Clang, which brings the headers and libraries of other systems with it. `use_zig` in
# scripts/common.sh makes the programs in $ZIG_TOOLS, which is named after the target.
if("$ENV{ZIG_TOOLS}" MATCHES "macos[^/]*$")
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_SYSTEM_PROCESSOR arm64)
  set(CMAKE_INSTALL_NAME_TOOL false)
endif()
set(CMAKE_C_COMPILER $ENV{ZIG_TOOLS}/cc)
set(CMAKE_CXX_COMPILER $ENV{ZIG_TOOLS}/c++)
set(CMAKE_AR $ENV{ZIG_TOOLS}/ar CACHE FILEPATH "")
set(CMAKE_RANLIB $ENV{ZIG_TOOLS}/ranlib CACHE FILEPATH "")
