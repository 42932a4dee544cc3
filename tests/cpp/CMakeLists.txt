file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(transom_tests ${sources})
target_link_libraries(transom_tests PRIVATE transom_api GTest::gtest_main hwy::hwy)
target_compile_definitions(transom_tests PRIVATE TRANSOM_EXAMPLE="${PROJECT_SOURCE_DIR}/examples/inpainter.pt2")
target_compile_options(transom_tests PRIVATE $<$<CONFIG:Release>:-O0>)

include(GoogleTest)
gtest_discover_tests(transom_tests DISCOVERY_MODE PRE_TEST)
