add_executable(transom main.cpp arguments.cpp commands.cpp python.cpp signals.cpp)
target_link_libraries(transom PRIVATE transom_api transom_pictures cli11)
target_compile_options(transom PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(transom PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The C library's allocator scatters a large graph over the heap, which nearly doubles the time of converting it.
# Only a program may choose its allocator, so the library and the Python package keep their host's.
target_link_libraries(transom PRIVATE ${optional_allocator})
target_compile_definitions(transom PRIVATE $<$<BOOL:${optional_allocator}>:TRANSOM_HAS_MIMALLOC>)
