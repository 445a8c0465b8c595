/* What Lua's io library lacks. Failures return nil and a message, as there. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.h"

static int list(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    DIR *folder = opendir(path);
    if (!folder)
        return luaL_fileresult(L, false, path);
    lua_newtable(L);
    lua_Integer count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        lua_pushstring(L, entry->d_name);
        lua_rawseti(L, -2, ++count);
    }
    closedir(folder);
    return 1;
}

static int make_folder(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    return luaL_fileresult(L, mkdir(path, 0777) == 0 || errno == EEXIST, path);
}

static int real_path(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    char *resolved = realpath(path, NULL);
    if (!resolved)
        return luaL_fileresult(L, false, path);
    lua_pushstring(L, resolved);
    free(resolved);
    return 1;
}

/* Waits for an exclusive lock that lasts until the process ends, however it ends. */
static int lock(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    return luaL_fileresult(L, file >= 0 && flock(file, LOCK_EX) == 0, path);
}

/* Flushes a Lua file to the disk, so that renaming it cannot publish a hole after a power cut. */
static int sync_file(lua_State *L)
{
    const luaL_Stream *stream = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    return luaL_fileresult(L, fflush(stream->f) == 0 && fsync(fileno(stream->f)) == 0, NULL);
}

const luaL_Reg files_functions[] = {
    {"list", list}, {"make_folder", make_folder}, {"real_path", real_path},
    {"lock", lock}, {"sync", sync_file},          {NULL, NULL},
};
