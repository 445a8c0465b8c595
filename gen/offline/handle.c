/* An offline handle of the runtime, as a Lua value. */
#include "offline.h"

#define HANDLE "offline handle"

static kiln_context **check_handle(lua_State *L)
{
    return (kiln_context **)luaL_checkudata(L, 1, HANDLE);
}

static int close_handle(lua_State *L)
{
    kiln_context **ctx = check_handle(L);
    kiln_close(*ctx);
    *ctx = NULL;
    return 0;
}

static void set_integer(lua_State *L, const char *name, lua_Integer value)
{
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}

static void push_launch(lua_State *L, const kiln_candidate *chosen)
{
    const kiln_kernel_info *kernel = &chosen->kernel;
    lua_createtable(L, 0, 4);
    lua_pushfstring(L, "%s.%s.%s %s %s %s %s", kernel->operation, kernel->kind, kernel->layout, kernel->activation,
                    kernel->precision, kernel->target, kernel->variant);
    lua_setfield(L, -2, "row");
    set_integer(L, "blocks", chosen->blocks);
    set_integer(L, "splits", chosen->splits);
    lua_pushnumber(L, chosen->cycles);
    lua_setfield(L, -2, "cycles");
}

static int prepare(lua_State *L)
{
    kiln_context *ctx = *check_handle(L);
    union {
        kiln_head head;
        max_align_t alignment;
        char bytes[OFFLINE_MAX_DESC_BYTES];
    } desc;
    size_t size;
    const char *bytes = luaL_checklstring(L, 2, &size);
    luaL_argcheck(L, size >= sizeof desc.head && size <= sizeof desc, 2, "no descriptor has this size");
    memcpy(desc.bytes, bytes, size);

    const kiln_plan *plan;
    const kiln_status status = kiln_prepare(ctx, &desc.head, &plan);
    if (status != KILN_OK) {
        lua_pushnil(L);
        lua_pushstring(L, kiln_error(ctx));
        lua_pushstring(L, kiln_status_name(status));
        return 3;
    }
    lua_createtable(L, plan->step_count, 1);
    set_integer(L, "scratch_bytes", (lua_Integer)plan->scratch_bytes);
    for (int i = 0; i < plan->step_count; i++) {
        push_launch(L, plan->steps[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int open_handle(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    const kiln_device device = {
        .sm = (int)luaL_checkinteger(L, 2), .sm_count = (int)luaL_checkinteger(L, 3), .name = luaL_optstring(L, 4, "")};
    kiln_context **ctx = (kiln_context **)lua_newuserdatauv(L, sizeof(kiln_context *), 1);
    *ctx = NULL;
    luaL_setmetatable(L, HANDLE);
    const kiln_bundle *bundle = offline_push_bundle(L, 1);
    lua_setiuservalue(L, -2, 1);
    if (kiln_open_offline_like(ctx, bundle, &device) != KILN_OK)
        return luaL_error(L, "%s", kiln_error(*ctx));
    return 1;
}

static void push_dtypes(lua_State *L)
{
    lua_newtable(L);
    for (kiln_dtype dtype = KILN_F32; kiln_dtype_name(dtype); dtype++)
        set_integer(L, kiln_dtype_name(dtype), dtype);
}

void offline_open(lua_State *L)
{
    static const luaL_Reg methods[] = {
        {"prepare", prepare}, {"__close", close_handle}, {"__gc", close_handle}, {NULL, NULL}};
    luaL_newmetatable(L, HANDLE);
    luaL_setfuncs(L, methods, 0);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    lua_pop(L, 1);

    lua_newtable(L);
    luaL_setfuncs(L, offline_layout_functions, 0);
    luaL_setfuncs(L, offline_packing_functions, 0);
    lua_pushcfunction(L, open_handle);
    lua_setfield(L, -2, "open");
    push_dtypes(L);
    lua_setfield(L, -2, "dtypes");
    lua_setfield(L, -2, "offline");
}
