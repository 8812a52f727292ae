find_package(Protobuf REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)

add_library(kvkeep_proto STATIC)
set_target_properties(kvkeep_proto PROPERTIES UNITY_BUILD OFF)
foreach(name sidecar contexts)
  set(generated .pb.h .pb.cc .grpc.pb.h .grpc.pb.cc)
  list(TRANSFORM generated PREPEND ${CMAKE_CURRENT_BINARY_DIR}/kvkeep/v1/${name})
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} kvkeep/v1/${name}.proto
    DEPENDS kvkeep/v1/${name}.proto)
  target_sources(kvkeep_proto PRIVATE ${generated})
endforeach()

target_include_directories(kvkeep_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kvkeep_proto PUBLIC protobuf::libprotobuf PkgConfig::grpc)
target_compile_options(kvkeep_proto PRIVATE $<$<CONFIG:Release>:-O1>)
