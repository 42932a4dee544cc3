cmake_minimum_required(VERSION 3.22)
project(convert_and_run LANGUAGES CXX)

find_package(transom 0.1 REQUIRED)

add_executable(convert_and_run main.cpp)
target_link_libraries(convert_and_run PRIVATE transom::transom)
