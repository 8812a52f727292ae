# End-to-end tests of the endpoint, with the official client, which Debian doesn't package.
set(client ${CMAKE_CURRENT_BINARY_DIR}/client)
add_test(NAME endpoint_client
  COMMAND /usr/bin/python3 -m pip install --quiet --disable-pip-version-check --upgrade
          --target ${client} --requirement ${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt)
set_tests_properties(endpoint_client PROPERTIES FIXTURES_SETUP endpoint_client)

find_program(PYTEST NAMES pytest-3 pytest REQUIRED)
add_test(NAME endpoint_test
  COMMAND ${PYTEST} -q ${CMAKE_CURRENT_SOURCE_DIR} --kvkeep=$<TARGET_FILE:kvkeep>)
set(path ${client} ${PROJECT_SOURCE_DIR}/python ${PROJECT_SOURCE_DIR}/tests
         ${PROJECT_SOURCE_DIR}/tests/cli)
list(JOIN path ":" path)
set_tests_properties(endpoint_test PROPERTIES FIXTURES_REQUIRED endpoint_client
  ENVIRONMENT "PYTHONDONTWRITEBYTECODE=1;PYTHONPATH=${path}")
