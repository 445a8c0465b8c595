/* host.offline: the runtime, linked into the generator, which asks it what a model's steps would launch.
 * gen/meta/offline.lua describes the functions. */
#ifndef KILN_GEN_OFFLINE_H
#define KILN_GEN_OFFLINE_H

#include <lauxlib.h>

#include "kiln.h"

/* Room for any descriptor that the layouts describe. */
#define OFFLINE_MAX_DESC_BYTES (KILN_MAX_ARGS_SIZE + 1024)

/* Pushes a userdata that holds the BundleTables at `index` as C. It keeps them alive, since it points to their texts.
 */
const kiln_bundle *offline_push_bundle(lua_State *L, int index);

extern const luaL_Reg offline_layout_functions[], offline_packing_functions[];

/* Sets the field `offline` of the table on top of the stack. The generator that `make args` builds lacks it. */
__attribute__((weak)) void offline_open(lua_State *L);

#endif
