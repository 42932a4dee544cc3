add_executable(transom main.cpp arguments.cpp commands.cpp picture_files.cpp pictures.cpp signals.cpp)
target_link_libraries(transom PRIVATE transom_api CLI11::CLI11 stb)
target_compile_options(transom PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(transom PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
