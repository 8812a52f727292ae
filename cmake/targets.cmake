# The three kinds of target. Each is made of the .cc files in the calling folder, and links ARGN.

add_library(kvkeep_options INTERFACE)
target_include_directories(kvkeep_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(kvkeep_options INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>)

function(kvkeep_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC kvkeep_options ${ARGN})
endfunction()

# Moves the sources in ARGN out of the library `whole` into a library `part`, which it links.
function(kvkeep_split whole part)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  get_target_property(sources ${whole} SOURCES)
  list(REMOVE_ITEM sources ${ARGN})
  set_target_properties(${whole} PROPERTIES SOURCES "${sources}")
  add_library(${part} STATIC ${ARGN})
  target_link_libraries(${part} PUBLIC kvkeep_options)
  target_link_libraries(${whole} PUBLIC ${part})
endfunction()

function(kvkeep_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE kvkeep_options GTest::gtest_main ${ARGN})
  target_compile_definitions(${name} PRIVATE KVKEEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Test bodies take far longer to optimise than to run.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

function(kvkeep_benchmark name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE kvkeep_options ${ARGN})
endfunction()
