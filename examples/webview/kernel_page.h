/* The hidden web view that runs the kernels. It belongs to the app and to no window. */
#ifndef KERNEL_PAGE_H
#define KERNEL_PAGE_H

#include <ganymede.h>

/* Loads the page, which lasts as the process does, and registers its kernel. Call it on the main thread.
 * Returns as ganymede_kernel_register does. */
int kernel_page_register(GanymedeServer *server, char **error_out);

#endif
