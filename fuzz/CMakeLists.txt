# The tests replay what the fuzzer found, so the targets are a library that needs no libFuzzer.
add_library(transom_fuzz_targets STATIC bundle.cpp targets.cpp)
target_include_directories(transom_fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(transom_fuzz_targets PUBLIC transom_api transom_pictures)
target_compile_options(transom_fuzz_targets PRIVATE $<$<CONFIG:Release>:-O1>)
target_precompile_headers(transom_fuzz_targets REUSE_FROM transom_compose)

if(TRANSOM_BUILD_FUZZER)
  add_executable(transom_fuzz main.cpp mutate.cpp)
  target_link_libraries(transom_fuzz PRIVATE transom_fuzz_targets protozero)
  target_link_options(transom_fuzz PRIVATE -fsanitize=fuzzer)
endif()
