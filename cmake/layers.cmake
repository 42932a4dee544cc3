# Settings for all of the project's own code.
add_library(transom_settings INTERFACE)
target_include_directories(transom_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(transom_settings INTERFACE
  -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers -fno-math-errno
  $<$<BOOL:${TRANSOM_WARNINGS_AS_ERRORS}>:-Werror>
  # GCC 12 reports overlaps and overflows inside std::string and std::vector that are not there.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-stringop-overflow -Wno-array-bounds -Wno-maybe-uninitialized>
  # Clang reports what libstdc++ 12 itself calls inside std::stable_sort.
  $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-deprecated-declarations>)
if(TRANSOM_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(transom_settings INTERFACE ${sanitizers})
  target_link_options(transom_settings INTERFACE ${sanitizers})
endif()
if(TRANSOM_BUILD_FUZZER)
  target_compile_options(transom_settings INTERFACE -fsanitize=fuzzer-no-link)
  target_compile_definitions(transom_settings INTERFACE TRANSOM_FUZZING)
endif()

# Makes the library transom_<name> from every source under a folder that no earlier layer has. The other arguments are
# what it builds on.
function(transom_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  get_property(taken GLOBAL PROPERTY TRANSOM_SOURCES)
  list(REMOVE_ITEM sources ${taken})
  set_property(GLOBAL APPEND PROPERTY TRANSOM_SOURCES ${sources})
  add_library(transom_${name} STATIC ${sources})
  target_link_libraries(transom_${name} PUBLIC transom_settings ${ARGN})
  set_property(GLOBAL APPEND PROPERTY TRANSOM_LAYERS transom_${name})
endfunction()
