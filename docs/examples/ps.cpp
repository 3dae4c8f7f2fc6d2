#include <rankcall.hpp>

int main() {}
