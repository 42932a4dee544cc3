# Each library is taken from the system if it is there. Otherwise, or with TRANSOM_BUNDLE_LIBRARIES, a pinned release
# is downloaded and linked statically. FETCHCONTENT_SOURCE_DIR_<NAME> gives its sources in place of the download.
include(ExternalProject)
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()
# Some releases ask for CMake versions that CMake 4 no longer accepts.
set(CMAKE_POLICY_VERSION_MINIMUM 3.5)

# Downloads a release without running its build files, and sets <name>_SOURCE_DIR.
macro(transom_download name address sha256)
  FetchContent_Declare(${name} URL https://github.com/${address} URL_HASH SHA256=${sha256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  list(APPEND bundled_libraries ${name})
endmacro()

macro(transom_find_package package)
  set(${package}_FOUND OFF)
  if(NOT TRANSOM_BUNDLE_LIBRARIES)
    find_package(${package} ${ARGN} QUIET)
  endif()
endmacro()

# For a library with a CMake package.
macro(transom_find_or_build package version address sha256)
  transom_find_package(${package} ${version} CONFIG)
  if(NOT ${package}_FOUND)
    string(TOLOWER ${package} fetched)
    transom_download(${fetched} ${address} ${sha256})
    add_subdirectory(${${fetched}_SOURCE_DIR} ${${fetched}_BINARY_DIR} EXCLUDE_FROM_ALL)
    # A warning in its headers is not ours to mend.
    if(TARGET ${package})
      get_target_property(headers ${package} INTERFACE_INCLUDE_DIRECTORIES)
      set_target_properties(${package} PROPERTIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES "${headers}")
    endif()
  endif()
endmacro()

# For one without. Makes the target <name> if the system has the header, and the library unless that is "".
function(transom_find name header library)
  if(TRANSOM_BUNDLE_LIBRARIES)
    return()
  endif()
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${name})
  if(library)
    find_library(${name}_LIBRARY ${library})
  endif()
  if(${name}_INCLUDE_DIR AND (${name}_LIBRARY OR NOT library))
    add_library(${name} INTERFACE IMPORTED)
    target_include_directories(${name} INTERFACE ${${name}_INCLUDE_DIR})
    target_link_libraries(${name} INTERFACE ${${name}_LIBRARY})
  endif()
endfunction()

function(transom_c_library name include_folder)
  file(GLOB sources ${ARGN})
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
  target_include_directories(${name} SYSTEM PUBLIC ${include_folder})
  target_compile_options(${name} PRIVATE -w)
endfunction()

find_package(Threads REQUIRED)

transom_find_package(ZLIB)
if(NOT ZLIB_FOUND)
  transom_download(zlib madler/zlib/releases/download/v1.3.2/zlib-1.3.2.tar.gz
                   bb329a0a2cd0274d05519d61c667c062e06990d72e125ee2dfa8de64f0119d16)
  transom_c_library(zlib ${zlib_SOURCE_DIR} ${zlib_SOURCE_DIR}/[!g]*.c)
  add_library(ZLIB::ZLIB ALIAS zlib)
endif()

transom_find_or_build(fmt 8.1 fmtlib/fmt/archive/12.2.0.tar.gz
                      8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0)
if(TARGET fmt AND NOT EXISTS ${fmt_SOURCE_DIR}/include/fmt/base.h)
  target_compile_definitions(fmt PRIVATE FMT_CONSTEVAL=)  # Before version 11, Clang 20 refuses its own format strings.
endif()
# Its package accepts only its own minor version, so none is asked for.
transom_find_or_build(simdjson "" simdjson/simdjson/archive/refs/tags/v3.12.3.tar.gz
                      d0af071f2f4187d8b26b556e83ef832b634bd5feb4e2f537b9dabbd334d4e334)

set(HWY_ENABLE_CONTRIB OFF CACHE BOOL "")
set(HWY_ENABLE_EXAMPLES OFF CACHE BOOL "")
set(HWY_ENABLE_TESTS OFF CACHE BOOL "")
transom_find_or_build(hwy 1.0.3 google/highway/archive/refs/tags/1.4.0.tar.gz
                      e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

# For a library of headers alone, which lie in `folder` of its release.
macro(transom_find_headers name header folder address sha256)
  transom_find(${name} ${header} "")
  if(NOT TARGET ${name})
    transom_download(${name} ${address} ${sha256})
    add_library(${name} INTERFACE IMPORTED)
    target_include_directories(${name} INTERFACE ${${name}_SOURCE_DIR}/${folder})
  endif()
endmacro()

transom_find_headers(cli11 CLI/CLI.hpp include CLIUtils/CLI11/archive/v2.7.2.tar.gz
                     46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
transom_find_headers(protozero protozero/pbf_reader.hpp include mapbox/protozero/archive/refs/tags/v1.8.1.tar.gz
                     6c7a896f1dc08435e8cd4f3780ff688cd0bfce6890599b755f6f3cb36398dc25)
transom_find_headers(json nlohmann/json.hpp include nlohmann/json/archive/v3.12.0.tar.gz
                     4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
transom_find_headers(utf8cpp utf8.h source nemtrif/utfcpp/archive/v4.09.tar.gz
                     0902218f606e942ccc10724df8a988fc993c12da4b3adeace28a7f0211970e08)

transom_find(libdeflate libdeflate.h deflate)
if(NOT TARGET libdeflate)
  transom_download(libdeflate ebiggers/libdeflate/archive/v1.26.tar.gz
                   bba03fffc5538576213675ce6968fcff6ce2e67d82e4d5febea2d05f9f13cf85)
  set(lib ${libdeflate_SOURCE_DIR}/lib)
  transom_c_library(libdeflate ${libdeflate_SOURCE_DIR} ${lib}/crc32.c ${lib}/deflate_decompress.c ${lib}/utils.c
                    ${lib}/*/cpu_features.c)
  # Debian's sources, which the scripts use, ask for AVX-512 in a way that Clang 22 no longer knows.
  target_compile_definitions(libdeflate PRIVATE LIBDEFLATE_ASSEMBLER_DOES_NOT_SUPPORT_VPCLMULQDQ)
endif()

transom_find(libcrypto openssl/sha.h crypto)
if(NOT TARGET libcrypto)
  transom_download(libcrypto openssl/openssl/releases/download/openssl-3.5.9/openssl-3.5.9.tar.gz
                   603f5602e2eef00d77fbd429d34dcd5822bb301757a1bc9cdb24c670f1eb859a)
  set(platform linux-${CMAKE_SYSTEM_PROCESSOR})
  if(APPLE)
    set(platform darwin64-${CMAKE_SYSTEM_PROCESSOR})
  endif()
  set(crypto ${libcrypto_BINARY_DIR})
  ExternalProject_Add(crypto_build SOURCE_DIR ${libcrypto_SOURCE_DIR} BINARY_DIR ${crypto}
    CONFIGURE_COMMAND perl <SOURCE_DIR>/Configure ${platform} CC=${CMAKE_C_COMPILER} AR=${CMAKE_AR} RANLIB=${CMAKE_RANLIB}
                      -fPIC no-shared no-module no-apps no-tests no-ec no-dh no-dsa no-cms no-cmp no-ts no-ocsp no-ct
                      no-engine no-legacy no-ml-dsa no-ml-kem no-slh-dsa no-async
    BUILD_COMMAND make -s build_generated COMMAND make -s -j 2 libcrypto.a
    BUILD_BYPRODUCTS ${crypto}/libcrypto.a INSTALL_COMMAND "")
  file(MAKE_DIRECTORY ${crypto}/include)
  add_library(libcrypto INTERFACE IMPORTED)
  add_dependencies(libcrypto crypto_build)
  target_include_directories(libcrypto INTERFACE ${crypto}/include ${libcrypto_SOURCE_DIR}/include)
  set(libcrypto_LIBRARY ${crypto}/libcrypto.a)
  target_link_libraries(libcrypto INTERFACE ${libcrypto_LIBRARY})
endif()

transom_find(libspng spng.h spng)
if(NOT TARGET libspng)
  transom_download(libspng randy408/libspng/archive/refs/tags/v0.7.4.tar.gz
                   47ec02be6c0a6323044600a9221b049f63e1953faf816903e7383d4dc4234487)
  transom_c_library(libspng ${libspng_SOURCE_DIR}/spng ${libspng_SOURCE_DIR}/spng/spng.c)
  target_link_libraries(libspng PRIVATE ZLIB::ZLIB)
endif()

transom_find(libexif libexif/exif-data.h exif)
if(NOT TARGET libexif)
  transom_download(libexif libexif/libexif/releases/download/v0.6.26/libexif-0.6.26.tar.xz
                   4a055ed6575e61ca46c3172be3c753cc16c9becd0f99ec71d58dd0e471476c0c)
  transom_c_library(libexif ${libexif_SOURCE_DIR} ${libexif_SOURCE_DIR}/libexif/*.c ${libexif_SOURCE_DIR}/libexif/*/*.c)
  # Its own build needs Autotools only to make these two files.
  file(CONFIGURE OUTPUT ${libexif_BINARY_DIR}/config.h CONTENT "#define GETTEXT_PACKAGE \"libexif\"\n")
  file(CONFIGURE OUTPUT ${libexif_BINARY_DIR}/libexif/_stdint.h CONTENT "#include <stdint.h>\n")
  target_include_directories(libexif SYSTEM PUBLIC ${libexif_BINARY_DIR})
endif()

transom_find(libjpeg-turbo jpeglib.h jpeg)
if(NOT TARGET libjpeg-turbo)
  transom_download(libjpeg-turbo libjpeg-turbo/libjpeg-turbo/archive/3.2.0.tar.gz
                   980dd81f425082aa6d7c9e47fef27554ce7a9ffc8e2f6e863b97d263c5c50858)
  # It refuses to be a subdirectory. Its vector code would need an assembler.
  set(jpeg ${libjpeg-turbo_BINARY_DIR})
  set(settings -DCMAKE_BUILD_TYPE=Release -DENABLE_SHARED=OFF -DWITH_SIMD=OFF -DWITH_TURBOJPEG=OFF)
  foreach(setting TOOLCHAIN_FILE MAKE_PROGRAM C_COMPILER OSX_ARCHITECTURES OSX_DEPLOYMENT_TARGET POSITION_INDEPENDENT_CODE
                  POLICY_VERSION_MINIMUM)
    list(APPEND settings -DCMAKE_${setting}=${CMAKE_${setting}})
  endforeach()
  ExternalProject_Add(jpeg_build SOURCE_DIR ${libjpeg-turbo_SOURCE_DIR} BINARY_DIR ${jpeg} CMAKE_ARGS ${settings}
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --target jpeg-static BUILD_BYPRODUCTS ${jpeg}/libjpeg.a INSTALL_COMMAND "")
  find_path(jpeg_headers jpeglib.h PATHS ${libjpeg-turbo_SOURCE_DIR} PATH_SUFFIXES src NO_DEFAULT_PATH
            NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
  add_library(libjpeg-turbo INTERFACE IMPORTED)
  add_dependencies(libjpeg-turbo jpeg_build)
  target_include_directories(libjpeg-turbo INTERFACE ${jpeg_headers} ${jpeg})
  target_link_libraries(libjpeg-turbo INTERFACE ${jpeg}/libjpeg.a)
endif()

# Optional, and never downloaded. The sanitizers bring an allocator of their own.
transom_find_package(mimalloc CONFIG)
if(mimalloc_FOUND AND NOT TRANSOM_SANITIZE AND NOT APPLE)
  set(optional_allocator mimalloc)
endif()

if(TRANSOM_BUILD_TESTS)
  transom_find_or_build(GTest 1.11 google/googletest/archive/refs/tags/v1.18.0.tar.gz
                        6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5)
endif()
