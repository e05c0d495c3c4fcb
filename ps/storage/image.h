/* What a task's store held at one moment: its initialized variables, its tables and its notes.
 * Checkpoints, snapshots and exports are all streamed from images.
 *
 * An image holds references, not copies. Training goes on beside it, and copies what it changes, so
 * let go of one as soon as it is written. Reference-counted (vd_unref) and immutable: any thread.
 */
#ifndef VD_PS_STORAGE_IMAGE_H
#define VD_PS_STORAGE_IMAGE_H

#include "ps/store.h"

typedef struct vd_image vd_image;

/* Takes time in proportion to the number of variables and tables. Each of them is consistent in
 * itself; for all to be of one step, the caller keeps updates out meanwhile. */
vd_image *vd_image_take(vd_store *store);

/* Puts the content of an image that was loaded from the disk in place of all variables, tables and
 * notes of `store`. Variables that the image lacks become uninitialized. The caller keeps updates
 * out meanwhile, and installs an image only once. */
void vd_image_install(vd_image *image, vd_store *store);

/* The same, but leaves alone what the image lacks. */
void vd_image_assign(vd_image *image, vd_store *store);

#endif
