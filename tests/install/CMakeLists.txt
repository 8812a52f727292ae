# An outside program can't link libraries that were built with a sanitizer.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  find_program(PYTEST NAMES pytest-3 pytest REQUIRED)
  add_test(NAME install_test COMMAND ${PYTEST} -q ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(install_test PROPERTIES
    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} ENVIRONMENT PYTHONDONTWRITEBYTECODE=1)
endif()
