file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rabbet_tests ${sources})
target_link_libraries(rabbet_tests PRIVATE rabbet_parts GTest::gtest_main)
