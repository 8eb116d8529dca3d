/* Tells the server when the app goes to the background, and when it is back. */
#include <ganymede.h>
#include <gtk/gtk.h>

void background_follow(GtkWidget *window, GanymedeServer *server);
