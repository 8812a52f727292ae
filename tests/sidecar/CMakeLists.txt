# End-to-end tests of `kvkeep serve` and the Python client, with real Redis servers on loopback.
add_executable(example_client ${PROJECT_SOURCE_DIR}/examples/client.cc)
target_link_libraries(example_client PRIVATE kvkeep_client)

find_program(PYTEST NAMES pytest-3 pytest REQUIRED)
add_test(NAME sidecar_test
  COMMAND ${PYTEST} -q ${CMAKE_CURRENT_SOURCE_DIR} --programs=$<TARGET_FILE_DIR:kvkeep>)
set_tests_properties(sidecar_test PROPERTIES
  ENVIRONMENT "PYTHONDONTWRITEBYTECODE=1;PYTHONPATH=${PROJECT_SOURCE_DIR}/python")
