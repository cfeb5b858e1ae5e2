/* A stand-in libnvidia-ml.so.1 for tests: 24 GiB cards whose state is the folder /run/fake-gpu.
 *
 *   <pid>            MiB held while that process lives, then any of "graphics", "gpu=1" and "unsized" (listed without a figure)
 *   cards            how many cards there are (1)
 *   name             the cards' model (Stand-in GPU 24GB)
 *   forbidden        a mask of the cards that cannot be opened, as in a job's control group
 *   lost, split      masks of the cards that have fallen off the bus, and of those in MIG mode
 *   delay_ms         how long a reading of the memory takes
 *   serial           goes into the cards' UUIDs, so that two hosts on one kernel have different cards
 *   release_ms       how long a dead process's memory stays in use, counted from when a caller first notices
 *   pid_offset       added to every reported PID, as when NVML answers for another PID namespace
 *   hidden           MiB in use on card 0 that no listed process accounts for
 *   idle             if 1, utilisation reads 0 although memory is in use
 *   throttle         the mask of reasons for lowered clocks (64: too hot)
 *   power_limit_w    below the default of 350
 *   lanes            the PCIe link's width, of 16
 *   xid              an error to report, once, to whoever waits for events
 *   counted_watts    how fast the energy counter runs; without it there is none
 *   memory_absurd    if 1, the memory calls succeed with the largest number in every field
 *   init_error, memory_error, process_error, sensor_error
 *                    the code that those calls return (3: not supported, 4: no permission, 18: driver/library mismatch)
 */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { u64 total, free, used; } Memory1;
typedef struct { void *device; u64 type, data; unsigned gpu_instance, compute_instance; } Event;
enum { XID_EVENT = 8 };
enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, GPU_IS_LOST = 15, MAX_PROCESSES = 256 };
#define MIB (1ULL << 20)
#define TOTAL (24576 * MIB)
#define RESERVED (400 * MIB)
#define HANDLE(index) ((void *)((long)(index) + 1))
#define INDEX(card) ((int)(long)(card) - 1)

static int read_line(const char *format, const char *name, char line[static 256]) {
  char path[512];
  snprintf(path, sizeof path, format, name);
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  int found = fgets(line, 256, file) != NULL;
  fclose(file);
  return found;
}

static u64 setting(const char *name) {
  char line[256];
  return read_line("/run/fake-gpu/%s", name, line) ? strtoull(line, NULL, 10) : 0;
}

static int alive(const char *pid) {
  char line[256];
  return read_line("/proc/%s/stat", pid, line) && !strstr(line, ") Z ");
}

static int releasing(const char *pid) {
  u64 delay = setting("release_ms");
  if (!delay) return 0;
  struct timespec clock;
  clock_gettime(CLOCK_MONOTONIC, &clock);
  u64 now = clock.tv_sec * 1000ULL + clock.tv_nsec / 1000000;
  char name[300], path[512];
  snprintf(name, sizeof name, "died-%s", pid);
  snprintf(path, sizeof path, "/run/fake-gpu/%s", name);
  FILE *file = fopen(path, "wx");
  if (file) {
    fprintf(file, "%llu", now);
    fclose(file);
  }
  u64 died = setting(name);
  return !died || now < died + delay;
}

/* A dead process leaves the list at once, but its memory may not. */
static unsigned scan(void *card, int graphics, int for_total, Process *out) {
  unsigned count = 0;
  DIR *dir = opendir("/run/fake-gpu");
  if (!dir) return 0;
  char line[256];
  for (struct dirent *entry; count < MAX_PROCESSES && (entry = readdir(dir));) {
    unsigned pid = atoi(entry->d_name);
    if (!pid || !(alive(entry->d_name) || (for_total && releasing(entry->d_name))) ||
        !read_line("/run/fake-gpu/%s", entry->d_name, line))
      continue;
    const char *gpu = strstr(line, "gpu=");
    u64 bytes = !for_total && strstr(line, "unsized") ? ~0ULL : strtoull(line, NULL, 10) * MIB;
    if ((strstr(line, "graphics") != NULL) == graphics && (gpu ? atoi(gpu + 4) : 0) == INDEX(card))
      out[count++] = (Process){pid + setting("pid_offset"), bytes, ~0u, ~0u};
  }
  closedir(dir);
  return count;
}

static u64 used(void *card) {
  Process all[MAX_PROCESSES];
  u64 sum = INDEX(card) ? 0 : setting("hidden") * MIB;
  for (int graphics = 0; graphics < 2; graphics++)
    for (unsigned i = scan(card, graphics, 1, all); i--;) sum += all[i].used;
  return sum < TOTAL - RESERVED ? sum : TOTAL - RESERVED;
}

static int list(void *card, int graphics, unsigned *count, Process *out) {
  if (setting("process_error")) return setting("process_error");
  Process all[MAX_PROCESSES];
  unsigned room = *count;
  *count = scan(card, graphics, 0, all);
  if (*count > room) return INSUFFICIENT_SIZE;
  if (*count) memcpy(out, all, *count * sizeof *out);
  return OK;
}

static unsigned cards(void) { return setting("cards") ? setting("cards") : 1; }

static int memory(void *d, Memory2 *m) {
  if (setting("delay_ms")) usleep(1000 * setting("delay_ms"));
  u64 u = used(d);
  *m = setting("memory_absurd") ? (Memory2){m->version, ~0ULL, ~0ULL, ~0ULL, ~0ULL}
                                : (Memory2){m->version, TOTAL, RESERVED, TOTAL - RESERVED - u, u};
  return setting("memory_error");
}

int nvmlDeviceGetMemoryInfo(void *d, Memory1 *m) {
  Memory2 v2 = {0};
  int code = memory(d, &v2);
  *m = (Memory1){v2.total, v2.free, v2.used + v2.reserved};
  return code;
}

int nvmlInit_v2(void) { return setting("init_error"); }
int nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in NVML error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = cards(); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = HANDLE(index); return index >= cards() ? INVALID_ARGUMENT : setting("forbidden") >> index & 1 ? NO_PERMISSION : setting("lost") >> index & 1 ? GPU_IS_LOST : OK; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) { *device = HANDLE(atoi(strrchr(uuid, '-') + 1)); return OK; }
int nvmlDeviceGetCudaComputeCapability(void *d, int *major, int *minor) { *major = 8; *minor = 6; return OK; }
int nvmlDeviceGetMigMode(void *d, unsigned *current, unsigned *pending) { *current = *pending = setting("split") >> INDEX(d) & 1; return OK; }

/* Built with -DOLD_DRIVER, it has only the first version of these calls. */
#ifdef OLD_DRIVER
typedef struct { unsigned pid; u64 used; } Process1;
int nvmlDeviceGetComputeRunningProcesses(void *d, unsigned *count, Process1 *out) {
  Process all[MAX_PROCESSES];
  int code = list(d, 0, count, all);
  for (unsigned i = 0; code == OK && i < *count; i++) out[i] = (Process1){all[i].pid, all[i].used};
  return code;
}
#else
int nvmlDeviceGetMemoryInfo_v2(void *d, Memory2 *m) { return memory(d, m); }
int nvmlDeviceGetComputeRunningProcesses_v3(void *d, unsigned *count, Process *out) { return list(d, 0, count, out); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(void *d, unsigned *count, Process *out) { return list(d, 1, count, out); }
int nvmlDeviceGetMPSComputeRunningProcesses_v3(void *d, unsigned *count, Process *out) { *count = 0; return OK; }
#endif

int nvmlDeviceGetUtilizationRates(void *d, unsigned rates[2]) { rates[0] = rates[1] = used(d) && !setting("idle") ? 90 : 0; return setting("sensor_error"); }
int nvmlDeviceGetPowerUsage(void *d, unsigned *milliwatts) { *milliwatts = used(d) ? 320000 : 25000; return setting("sensor_error"); }
int nvmlDeviceGetTotalEnergyConsumption(void *d, u64 *millijoules) {
  struct timespec clock;
  clock_gettime(CLOCK_MONOTONIC, &clock);
  *millijoules = setting("counted_watts") * (clock.tv_sec * 1000ULL + clock.tv_nsec / 1000000);
  return setting("counted_watts") ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetPowerManagementDefaultLimit(void *d, unsigned *milliwatts) { *milliwatts = 350000; return OK; }
int nvmlDeviceGetEnforcedPowerLimit(void *d, unsigned *milliwatts) { *milliwatts = 1000 * (setting("power_limit_w") ?: 350); return OK; }
int nvmlDeviceGetMaxPcieLinkWidth(void *d, unsigned *lanes) { *lanes = 16; return OK; }
int nvmlDeviceGetCurrPcieLinkWidth(void *d, unsigned *lanes) { *lanes = setting("lanes") ?: 16; return OK; }
int nvmlEventSetCreate(void **set) { *set = HANDLE(0); return OK; }
int nvmlEventSetFree(void *set) { return OK; }
int nvmlDeviceRegisterEvents(void *d, u64 types, void *set) { return OK; }
int nvmlEventSetWait_v2(void *set, Event *event, unsigned timeout_ms) {
  usleep(50000);
  *event = (Event){HANDLE(0), XID_EVENT, setting("xid")};
  static u64 reported;
  if (event->data == reported) return TIMEOUT;
  reported = event->data;
  return OK;
}
int nvmlDeviceGetTemperature(void *d, int sensor, unsigned *celsius) { *celsius = 55; return setting("sensor_error"); }
int nvmlDeviceGetClockInfo(void *d, int clock, unsigned *mhz) { *mhz = 1695; return setting("sensor_error"); }
int nvmlDeviceGetCurrentClocksThrottleReasons(void *d, u64 *reasons) { *reasons = setting("throttle"); return setting("sensor_error"); }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 13000; return OK; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 13000; return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "580.00.00"); return OK; }
int nvmlDeviceGetName(void *d, char *text, unsigned size) { char line[256]; snprintf(text, size, "%s", read_line("/run/fake-gpu/%s", "name", line) ? line : "Stand-in GPU 24GB"); return OK; }
int nvmlDeviceGetUUID(void *d, char *text, unsigned size) { snprintf(text, size, "GPU-%08llx-0000-0000-0000-%012d", setting("serial"), INDEX(d)); return OK; }
