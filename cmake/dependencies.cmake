# Each library is taken from the system if it is there, and otherwise fetched at a pinned release.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
# The pinned releases ask for CMake versions that CMake 4 no longer accepts.
set(CMAKE_POLICY_VERSION_MINIMUM 3.5)

# Downloads a GitHub release without running its build files, and sets <name>_SOURCE_DIR.
macro(transom_download name repository tag)
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
endmacro()

macro(transom_find_or_build package version repository tag)
  find_package(${package} ${version} QUIET CONFIG)
  if(NOT ${package}_FOUND)
    string(TOLOWER ${package} fetched)
    transom_download(${fetched} ${repository} ${tag})
    add_subdirectory(${${fetched}_SOURCE_DIR} ${${fetched}_BINARY_DIR} EXCLUDE_FROM_ALL)
  endif()
endmacro()

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
transom_find_or_build(fmt 8.1 fmtlib/fmt 9.1.0)
# Its package accepts only its own minor version, so none is asked for.
transom_find_or_build(simdjson "" simdjson/simdjson v3.0.1)
transom_find_or_build(CLI11 2.1 CLIUtils/CLI11 v2.1.2)

set(HWY_ENABLE_CONTRIB OFF CACHE BOOL "")
set(HWY_ENABLE_EXAMPLES OFF CACHE BOOL "")
set(HWY_ENABLE_TESTS OFF CACHE BOOL "")
transom_find_or_build(hwy 1.0.3 google/highway 1.0.3)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT PROTOZERO_INCLUDE_DIR)
  transom_download(protozero mapbox/protozero v1.7.1)
  set(PROTOZERO_INCLUDE_DIR ${protozero_SOURCE_DIR}/include)
endif()
add_library(protozero INTERFACE IMPORTED)
target_include_directories(protozero INTERFACE ${PROTOZERO_INCLUDE_DIR})

# It has no releases, so this is the commit that Debian 12 ships.
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb)
if(NOT STB_INCLUDE_DIR)
  FetchContent_Declare(stb URL https://github.com/nothings/stb/archive/8b5f1f3.tar.gz)
  FetchContent_MakeAvailable(stb)
  set(STB_INCLUDE_DIR ${stb_SOURCE_DIR})
endif()
add_library(stb INTERFACE IMPORTED)
target_include_directories(stb INTERFACE ${STB_INCLUDE_DIR})

# Optional, and never fetched. The sanitizers bring an allocator of their own.
find_package(mimalloc QUIET CONFIG)
if(TARGET mimalloc AND NOT TRANSOM_SANITIZE AND NOT APPLE)
  set(optional_allocator mimalloc)
endif()

if(TRANSOM_BUILD_TESTS)
  transom_find_or_build(GTest 1.11 google/googletest release-1.12.1)
endif()
