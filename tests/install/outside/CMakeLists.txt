# A program outside the project, which finds the installed client.
cmake_minimum_required(VERSION 3.25)
project(Outside LANGUAGES CXX)
find_package(KVKeep 0.1 REQUIRED)
add_executable(client ../../../examples/client.cc)
target_link_libraries(client PRIVATE KVKeep::client)
