/* Preloaded into a python program, this runs the smoke test before that has started Python, and then exits.
 * It is as if the smoke test had been linked with a static libpython. */
#define main smoke_test
#include "../smoke.c"

__attribute__((constructor)) static void take_over(void) { exit(smoke_test()); }
