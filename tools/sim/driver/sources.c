/* The search for the PTX behind a cubin, as a debugger looks for split symbols. */
#include "driver/cubin.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FOLDER_DEPTH = 6, MAX_PATH = 4096, MAX_FILE_BYTES = 1 << 30 };

char *read_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return NULL;
    struct stat status;
    char *text = NULL;
    if (fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= MAX_FILE_BYTES) {
        text = reallocate(NULL, (size_t)status.st_size + 1);
        *size = fread(text, 1, (size_t)status.st_size, file);
        text[*size] = '\0';
    }
    fclose(file);
    return text;
}

struct search {
    const struct cubin *cubin;
    char hint[16]; /* subfolders named after the target go first */
    char path[MAX_PATH];
};

static bool is_same_cubin(const struct search *search)
{
    size_t size;
    char *bytes = read_file(search->path, &size);
    bool same = bytes && size == search->cubin->size && memcmp(bytes, search->cubin->bytes, size) == 0;
    free(bytes);
    return same;
}

/* Leaves the cubin's path in search->path if it finds it. */
static bool search_folder(struct search *search, int depth)
{
    DIR *folder = depth < MAX_FOLDER_DEPTH ? opendir(search->path) : NULL;
    if (!folder)
        return false;
    size_t length = strlen(search->path);
    bool found = false;
    for (int pass = 0; pass < 2 && !found; pass++, rewinddir(folder)) {
        for (const struct dirent *entry; !found && (entry = readdir(folder));) {
            const char *name = entry->d_name, *extension = strrchr(name, '.');
            bool is_cubin = extension && !strcmp(extension, ".cubin");
            bool goes_first = is_cubin || !strncmp(name, search->hint, strlen(search->hint));
            if (name[0] == '.' || (!is_cubin && entry->d_type == DT_REG) || goes_first == pass ||
                length + strlen(name) + 2 > MAX_PATH)
                continue;
            struct stat status;
            if (is_cubin && (fstatat(dirfd(folder), name, &status, 0) || (size_t)status.st_size != search->cubin->size))
                continue;
            snprintf(search->path + length, MAX_PATH - length, "/%s", name);
            found = is_cubin ? is_same_cubin(search) : search_folder(search, depth + 1);
        }
    }
    closedir(folder);
    return found;
}

CUresult find_source(const struct cubin *cubin, const char *folders, char **text, char **file, struct problem *problem)
{
    struct search search = {.cubin = cubin};
    snprintf(search.hint, sizeof search.hint, "sm_%u", cubin->sm);
    for (const char *folder = folders; *folder;) {
        size_t length = strcspn(folder, ":"), size;
        snprintf(search.path, sizeof search.path, "%.*s", (int)length, folder);
        folder += length + (folder[length] == ':');
        if (!search_folder(&search, 0))
            continue;
        memcpy(strrchr(search.path, '.'), ".ptx", sizeof ".ptx");
        *text = read_file(search.path, &size);
        if (!*text)
            return complain(problem, CUDA_ERROR_FILE_NOT_FOUND, "cannot read %.800s, the PTX beside this cubin",
                            search.path);
        *file = copy_text(search.path, strlen(search.path));
        return CUDA_SUCCESS;
    }
    return complain(problem, CUDA_ERROR_INVALID_IMAGE,
                    "no file under KILN_SIM_PTX='%.600s' equals this sm_%u cubin of %zu bytes; the simulator needs "
                    "NAME.cubin with NAME.ptx beside it",
                    folders, cubin->sm, cubin->size);
}
