/* A stand-in for the driver's libnvidia-ml.so.1. It models no GPU.
 *
 * Each call looks up a line "DEVICE QUERY CODE ANSWER" in the file that STAND_IN_NVML names. A
 * query without a line is not supported. nvml_stand_in.py builds this and writes that file.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANG = -1, DIE = -2 };
enum {
    OK = 0, UNINITIALIZED = 1, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9, VERSION_MISMATCH = 25
};

typedef uintptr_t Device; /* 0 is the driver, 100 the first card, and 101 its first slice. */
typedef unsigned long long Bytes;
typedef struct { Bytes total, free, used; } Memory;
typedef struct { unsigned version; Bytes total, reserved, free, used; } Memory_v2;
typedef struct { unsigned pid; Bytes used; unsigned gpu_instance, compute_instance; } Process;

static char answer[4096];
static int users;

static int look_up(Device device, const char *query) {
    const char *path = getenv("STAND_IN_NVML");
    FILE *file = path ? fopen(path, "r") : NULL;
    char line[sizeof answer], key[64];
    int code = NOT_SUPPORTED, length = snprintf(key, sizeof key, "%u %s ", (unsigned)device, query);
    if (!file) return DRIVER_NOT_LOADED;
    answer[0] = 0;
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, length)) sscanf(line + length, "%d %[^\n]", &code, answer);
    fclose(file);
    if (code == DIE) _exit(139);
    while (code == HANG) pause();
    return code;
}

static int ask(Device device, const char *query) {
    return users ? look_up(device, query) : UNINITIALIZED;
}

static int text(Device device, const char *query, char *result, unsigned size) {
    int code = ask(device, query);
    if (code == OK) snprintf(result, size, "%s", answer);
    return code;
}

static int numbers(Device device, const char *query, unsigned *first, unsigned *second) {
    int code = ask(device, query);
    if (code == OK) sscanf(answer, "%u %u", first, second ? second : first);
    return code;
}

static int processes(Device device, const char *query, unsigned *count, Process *list) {
    unsigned room = *count;
    int code = ask(device, query), length;
    Process next = {0, 0, -1u, -1u};
    if (code != OK) return code;
    *count = 0;
    for (char *at = answer; sscanf(at, "%u %llu%n", &next.pid, &next.used, &length) == 2; at += length)
        if (++*count <= room) list[*count - 1] = next;
    return *count > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlInitWithFlags(unsigned flags) {
    int code = look_up(0, "init");
    users += code == OK;
    return code;
}

int nvmlShutdown(void) { return users ? (users--, OK) : UNINITIALIZED; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
    return ask(*device = 100 * (index + 1), "handle");
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device card, unsigned index, Device *device) {
    int code = ask(*device = card + index + 1, "handle");
    return code == NOT_SUPPORTED ? NOT_FOUND : code;
}

int nvmlDeviceGetMemoryInfo(Device device, Memory *memory) {
    int code = ask(device, "memory");
    if (code == OK) sscanf(answer, "%llu %llu", &memory->total, &memory->free);
    memory->used = memory->total - memory->free;
    return code;
}

int nvmlDeviceGetUtilizationRates(Device d, unsigned *rates) {
    return numbers(d, "utilization", rates, rates + 1);
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    return text(0, "version", version, size);
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    return numbers(0, "count", count, NULL);
}

int nvmlDeviceGetName(Device d, char *name, unsigned size) {
    return text(d, "name", name, size);
}

int nvmlDeviceGetUUID(Device d, char *uuid, unsigned size) {
    return text(d, "uuid", uuid, size);
}

int nvmlDeviceGetCudaComputeCapability(Device d, unsigned *major, unsigned *minor) {
    return numbers(d, "capability", major, minor);
}

int nvmlDeviceGetMigMode(Device d, unsigned *current, unsigned *pending) {
    return numbers(d, "mig", current, pending);
}

int nvmlDeviceGetMaxMigDeviceCount(Device d, unsigned *count) {
    return numbers(d, "places", count, NULL);
}

int nvmlDeviceGetComputeRunningProcesses_v2(Device d, unsigned *n, Process *list) {
    return processes(d, "compute", n, list);
}

#ifndef OLD_DRIVER
int nvmlDeviceGetComputeRunningProcesses_v3(Device d, unsigned *n, Process *list) {
    return processes(d, "compute", n, list);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Device d, unsigned *n, Process *list) {
    return processes(d, "graphics", n, list);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device d, unsigned *n, Process *list) {
    return processes(d, "mps", n, list);
}

int nvmlDeviceGetMemoryInfo_v2(Device device, Memory_v2 *memory) {
    int code = memory->version == (2 << 24 | sizeof *memory) ? ask(device, "memory") : VERSION_MISMATCH;
    if (code == OK) sscanf(answer, "%llu %llu %llu", &memory->total, &memory->free, &memory->reserved);
    memory->used = memory->total - memory->free - memory->reserved;
    return code;
}
#endif
