# End-to-end tests of the real program. They download SmolLM2-135M-Instruct unless it is cached.
find_program(PYTEST NAMES pytest-3 pytest REQUIRED)
add_test(NAME cli_test
  COMMAND ${PYTEST} -q ${CMAKE_CURRENT_SOURCE_DIR} --kvkeep=$<TARGET_FILE:kvkeep>)
set_tests_properties(cli_test PROPERTIES
  ENVIRONMENT "PYTHONDONTWRITEBYTECODE=1;PYTHONPATH=${PROJECT_SOURCE_DIR}/python")
