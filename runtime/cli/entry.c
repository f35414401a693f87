#include "runtime/cli/cli.h"

int main(int count, char **words) { return tonga_main(count, words); }
