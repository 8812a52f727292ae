# The plug-ins' logic against a real sidecar. The other folders need `./run test-engines`.
find_program(PYTEST NAMES pytest-3 pytest REQUIRED)
add_test(NAME engines_test
  COMMAND ${PYTEST} -q ${CMAKE_CURRENT_SOURCE_DIR}/logic --programs=$<TARGET_FILE_DIR:kvkeep>)
set_tests_properties(engines_test PROPERTIES ENVIRONMENT
  "PYTHONDONTWRITEBYTECODE=1;PYTHONPATH=${PROJECT_SOURCE_DIR}/python:${PROJECT_SOURCE_DIR}/tests/sidecar")
