file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(transom_tests ${sources})
target_link_libraries(transom_tests PRIVATE transom_fuzz_targets GTest::gtest_main hwy::hwy)
target_include_directories(transom_tests PRIVATE .)
target_compile_definitions(transom_tests PRIVATE TRANSOM_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/inpainter.pt2")
target_compile_options(transom_tests PRIVATE $<$<CONFIG:Release>:-O0>)
if(TRANSOM_SANITIZE)
  target_compile_definitions(transom_tests PRIVATE TRANSOM_SANITIZED)
endif()
target_precompile_headers(transom_tests PRIVATE testing.h ${PROJECT_SOURCE_DIR}/src/ir/builder.h)

# The part that depends on the processor, for building for another one.
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
add_executable(transom_kernel_tests EXCLUDE_FROM_ALL reference/kernels_test.cpp ${runtime_sources} random_graph.cpp
               testing.cpp)
target_include_directories(transom_kernel_tests PRIVATE .)
target_link_libraries(transom_kernel_tests PRIVATE transom_verify GTest::gtest_main hwy::hwy)
target_compile_options(transom_kernel_tests PRIVATE -O0)

add_executable(transom_thread_tests EXCLUDE_FROM_ALL support/parallel_test.cpp)
target_link_libraries(transom_thread_tests PRIVATE transom_support GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(transom_tests DISCOVERY_MODE PRE_TEST)

if(PROJECT_IS_TOP_LEVEL AND NOT TRANSOM_SANITIZE)
  add_test(NAME Package.BuildsTheExample
    COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DEXAMPLES=${PROJECT_SOURCE_DIR}/examples
            -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/installed_example.cmake)
  set_tests_properties(Package.BuildsTheExample PROPERTIES PASS_REGULAR_EXPRESSION "output has 20250 values")
endif()
