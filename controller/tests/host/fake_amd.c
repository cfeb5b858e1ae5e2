/* A stand-in for amdgpu's files under /sys/class, laid out as the kernel's documentation and ROCm SMI's source have them.
 * It keeps them in step with the folder that fake_nvml.c describes, so the same tests serve both vendors.
 * As on many real machines, the cards' numbers, their places on the bus and KFD's nodes are in different orders. */
#include <stdarg.h>
#include <sys/stat.h>

#include "fake_nvml.c"

#define KFD "/sys/class/kfd/kfd"

static char *spelt(const char *format, ...) {
  static char texts[16][600];
  static unsigned next;
  va_list args;
  va_start(args, format);
  char *text = texts[next++ % 16];
  vsnprintf(text, sizeof texts[0], format, args);
  va_end(args);
  return text;
}

static void folders_for(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') *slash = 0, mkdir(path, 0755);
}

/* In one step, as a reader of sysfs never sees half a number. */
static void put(char *path, const char *text) {
  char line[256];
  if (read_line("%s", path, line) && !strncmp(line, text, strlen(text)) && line[strlen(text)] == '\n') return;
  folders_for(path);
  FILE *draft = fopen("/sys/class/.draft", "w");
  fprintf(draft, "%s\n", text);
  fclose(draft);
  rename("/sys/class/.draft", path);
}

static char *of_card(unsigned card, const char *file) { return spelt("/sys/class/pci/0000:%02x:00.0/%s", 3 + card, file); }

static void lay_out(unsigned card) {
  unsigned reversed = cards() - 1 - card;
  put(of_card(card, "product_name"), "Stand-in AMD GPU 24GB");
  put(of_card(card, "unique_id"), spelt("%016llx", setting("serial")));
  put(of_card(card, "mem_info_vram_total"), spelt("%llu", TOTAL));
  put(of_card(card, spelt("drm/renderD%u/dev", 128 + reversed)), spelt("226:%u", 128 + reversed));
  put(of_card(card, "hwmon/hwmon2/temp1_crit"), "100000");
  put(of_card(card, "hwmon/hwmon2/freq1_input"), "1695000000");
  put(spelt("/sys/class/drm/card%u-DP-1/status", reversed), "disconnected");
  put(spelt("/sys/class/drm/card%u/dev", reversed), spelt("226:%u", reversed));
  if (symlink(of_card(card, ""), spelt("/sys/class/drm/card%u/device", reversed))) exit(1);
  put(spelt(KFD "/topology/nodes/%u/gpu_id", 1 + reversed), spelt("%u", 5000 + card));
  put(spelt(KFD "/topology/nodes/%u/properties", 1 + reversed), spelt("simd_count 192\ndrm_render_minor %u", 128 + reversed));
}

static void keep_up(unsigned card) {
  Process all[MAX_PROCESSES];
  u64 bytes = used(HANDLE(card));
  unsigned count = scan(HANDLE(card), 0, 0, all);
  for (unsigned i = 0; i < count; i++) put(spelt(KFD "/proc/%u/vram_%u", all[i].pid, 5000 + card), spelt("%llu", all[i].used));
  DIR *dir = opendir(KFD "/proc");
  for (struct dirent *entry; dir && (entry = readdir(dir));) {
    unsigned pid = atoi(entry->d_name), listed = 0;
    for (unsigned i = 0; i < count; i++) listed |= all[i].pid == pid;
    if (pid && !listed) unlink(spelt(KFD "/proc/%u/vram_%u", pid, 5000 + card)), rmdir(spelt(KFD "/proc/%u", pid));
  }
  if (dir) closedir(dir);
  put(of_card(card, "mem_info_vram_used"), spelt("%llu", bytes));
  put(of_card(card, "gpu_busy_percent"), bytes ? "90" : "0");
  put(of_card(card, "hwmon/hwmon2/power1_average"), bytes ? "320000000" : "25000000");
  put(of_card(card, "hwmon/hwmon2/temp1_input"), setting("throttle") ? "101000" : "55000");
}

int main(void) {
  unsigned count = cards();
  put(spelt(KFD "/topology/nodes/0/gpu_id"), "0");
  for (unsigned card = 0; card < count; card++) lay_out(card), keep_up(card);
  put(spelt("/sys/class/.passes"), "0");
  /* A driver's figures do not wait for a processor. */
  if (nice(-20) == -1 || daemon(0, 0)) return 1;
  /* A real driver counts memory before it hands it out. Whoever takes some here waits for a whole pass instead. */
  for (u64 passes = 0;; usleep(1000)) {
    for (unsigned card = 0; card < count; card++) keep_up(card);
    put(spelt("/sys/class/.passes"), spelt("%llu", ++passes));
  }
}
