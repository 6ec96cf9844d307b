/* NVIDIA's driver library, for a machine with four cards.
 * 0 and 1 are joined by two NVLinks. 2 is an older card with no energy counter. 3 has fallen off the bus.
 * Card 0 is healthy, at its power cap. Card 1 has every fault that leaves it running.
 * With -DSOUND_CARDS=8 -DNAME=... -DMEMORY=..., it is a node of healthy cards on NVSwitches instead.
 * A test raises a counter by writing a number to $SCALEMARK_FAKE_COUNTERS/CARD-NAME. An Xid and the other faults that
 * raised() reads are given likewise. CARD-blackwell swaps NVLink's error fields for that generation's. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, LOST = 15 };
typedef void *Device;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char name[32]; } Pci;
typedef struct { unsigned pid; unsigned long long memory; unsigned instance, compute; } Process;
#define N(d) ((int)(intptr_t)(d) - 1)
#ifdef SOUND_CARDS
#define CARDS SOUND_CARDS
#define KIND(d) 0
#else
#define CARDS 4
#define KIND(d) N(d)
#define NAME "Fake %d"
#define MEMORY 80000000000
#endif
#define ALIVE if (KIND(d) == 3 || raised(d, "lost", 0)) return LOST
#define OR(name, usual) (raised(d, name, 0) ? raised(d, name, 0) : (usual))
#define NUMBER(name, value) int nvmlDeviceGet##name(Device d, unsigned *out) { ALIVE; *out = (value); return OK; }

static unsigned raised(Device d, const char *name, int once) {
    char path[4096];
    unsigned value = 0;
    FILE *file;
    if (!getenv("SCALEMARK_FAKE_COUNTERS")) return 0;
    snprintf(path, sizeof path, "%s/%d-%s", getenv("SCALEMARK_FAKE_COUNTERS"), N(d), name);
    if (!(file = fopen(path, "r"))) return 0;
    if (fscanf(file, "%u", &value) == 1 && once) unlink(path);
    fclose(file);
    return value;
}
static const char *NVLINK_COUNTERS[] = {"nvlink_replays", "nvlink_recoveries", "nvlink_crc_errors"};

/* 0-start_error and 0-start_hangs are the whole driver's. */
int nvmlInitWithFlags(unsigned flags) { sleep(raised((Device)1, "start_hangs", 0)); return raised((Device)1, "start_error", 0); }
int nvmlDeviceGetSerial(Device d, char *out, unsigned size) { ALIVE; usleep(1000 * raised(d, "slow_ms", 0)); snprintf(out, size, "165000000%d", N(d)); return OK; }
int nvmlDeviceGetMigMode(Device d, unsigned *now, unsigned *next) { *now = *next = raised(d, "mig", 0); return OK; }
typedef struct { char cluster[16]; unsigned status, clique; unsigned char state; } Fabric;
int nvmlDeviceGetGpuFabricInfo(Device d, Fabric *out) {
    ALIVE;
    out->state = raised(d, "joining", 1) ? 2 : OR("fabric_state", CARDS == 4 ? 0 : 3);
    return OK;
}
NUMBER(PersistenceMode, !raised(d, "not_persistent", 0))
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "535.104.05"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = CARDS; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) {
    *out = (Device)(intptr_t)(index + 1);
    return raised(*out, "handle_error", 0);
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Device *out) {
    unsigned index;
    return sscanf(uuid, "GPU-fake-%u", &index) == 1 ? nvmlDeviceGetHandleByIndex_v2(index, out) : NOT_FOUND;
}
int nvmlDeviceGetUUID(Device d, char *out, unsigned size) { ALIVE; snprintf(out, size, "GPU-fake-%d", N(d)); return OK; }
int nvmlDeviceGetName(Device d, char *out, unsigned size) { ALIVE; snprintf(out, size, NAME, N(d)); return OK; }
int nvmlDeviceGetPciInfo_v3(Device d, Pci *out) { ALIVE; out->bus = 0x10 + N(d); return OK; }
int nvmlDeviceGetMemoryInfo(Device d, unsigned long long *out) { ALIVE; out[0] = MEMORY; return OK; }
int nvmlDeviceGetMaxClockInfo(Device d, int clock, unsigned *out) { ALIVE; *out = clock == 1 ? 1980 : 2619; return OK; }
int nvmlDeviceGetClockInfo(Device d, int clock, unsigned *out) { ALIVE; *out = clock == 1 ? OR("clock", 1755) : 2600; return OK; }
int nvmlDeviceGetTemperature(Device d, int sensor, unsigned *out) { ALIVE; sleep(raised(d, "hangs", 0)); *out = 60 + N(d); return OK; }
NUMBER(EnforcedPowerLimit, KIND(d) == 1 ? 500000 : 1000 * OR("power_limit", 700))
NUMBER(PowerManagementDefaultLimit, 700000)
NUMBER(CurrPcieLinkWidth, KIND(d) == 1 ? 8 : OR("pcie_width", 16))
NUMBER(CurrPcieLinkGeneration, OR("pcie_generation", 5))
NUMBER(MaxPcieLinkGeneration, 5)
NUMBER(MemoryBusWidth, 5120)
NUMBER(MaxPcieLinkWidth, 16)
NUMBER(PowerUsage, 250000)
/* On the simulated CUDA node, only a rank sees a load. */
NUMBER(UtilizationRates, OR("utilisation", getenv("CUDA_SIM") && !getenv("RANK") ? 0 : 97))
int nvmlDeviceGetCurrentClocksThrottleReasons(Device d, unsigned long long *out) {
    ALIVE;
    if (KIND(d) == 2) return NOT_SUPPORTED;
    *out = KIND(d) == 1 ? 0x44 : OR("throttle", 0x04);
    return OK;
}
int nvmlDeviceGetTotalEccErrors(Device d, int uncorrected, int aggregate, unsigned long long *out) {
    ALIVE;
    if (KIND(d) == 2) return NOT_SUPPORTED;
    *out = aggregate ? 999 : uncorrected ? 2 * KIND(d) : 500; /* old corrected errors are no news */
    *out += raised(d, uncorrected ? "uncorrected_ecc" : "corrected_ecc", 0);
    return OK;
}
int nvmlDeviceGetRemappedRows(Device d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    ALIVE;
    if (KIND(d) == 2) return NOT_SUPPORTED;
    *corrected = 1, *uncorrected = raised(d, "remapped_rows", 0), *pending = raised(d, "pending", 0);
    *failed = raised(d, "failed_remaps", 0);
    return OK;
}
NUMBER(PcieReplayCounter, 7 + raised(d, "pcie_replays", 0))
/* Card 1 has only this older call for NVLink's counters, and the others only the fields. */
int nvmlDeviceGetNvLinkErrorCounter(Device d, unsigned link, int counter, unsigned long long *out) {
    if (KIND(d) != 1) return NOT_SUPPORTED;
    *out = link == 1 ? raised(d, NVLINK_COUNTERS[counter], 0) : 3;
    return OK;
}
typedef struct { Device device; unsigned long long type, data; unsigned instance, compute; } Event;
int nvmlEventSetCreate(Device **set) { *set = calloc(1, sizeof(Device)); return OK; }
int nvmlDeviceRegisterEvents(Device d, unsigned long long types, Device *set) {
    ALIVE;
    if (KIND(d) == 2 || types != 8) return NOT_SUPPORTED;
    *set = d;
    return OK;
}
int nvmlEventSetWait_v2(Device *set, Event *event, unsigned milliseconds) {
    *event = (Event){*set, 8, raised(*set, "xid", 1)};
    return event->data ? OK : TIMEOUT;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device d, unsigned *count, Process *out) {
    unsigned room = *count;
    ALIVE;
    if (KIND(d) == 2) return NOT_SUPPORTED;
    *count = 1 + (KIND(d) || raised(d, "shared", 0) || raised(d, "mps_clients", 0));
    if (room < *count) return INSUFFICIENT_SIZE;
    out[0].pid = getpid();
    if (*count > 1) out[1].pid = raised(d, "mps_clients", 0) ? 4243 : 4242;
    return OK;
}
int nvmlDeviceGetMPSComputeRunningProcesses_v3(Device d, unsigned *count, Process *out) {
    unsigned room = *count;
    *count = raised(d, "mps_clients", 0);
    if (room < *count) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) out[i].pid = i ? 4242 : getpid();
    return OK;
}
int nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length) {
    snprintf(name, length, "%s", pid == 4243 ? "/usr/bin/nvidia-cuda-mps-server" : "python");
    return OK;
}
int nvmlDeviceGetTotalEnergyConsumption(Device d, unsigned long long *out) {
    struct timespec now;
    ALIVE;
    if (KIND(d) == 2) return NOT_SUPPORTED;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *out = 400 * (now.tv_sec * 1000ULL + now.tv_nsec / 1000000); /* 400 W, in millijoules */
    return OK;
}
typedef struct { unsigned id, scope; long long time, latency; unsigned type, status; unsigned long long value; } Field;
/* Sound cards give NVLink's speed in the newer field, and the others in the older one. */
int nvmlDeviceGetFieldValues(Device d, int count, Field *fields) {
    ALIVE;
    for (int i = 0; i < count; i++) {
        fields[i].status = fields[i].id == (CARDS == 4 ? 90 : 164) ? OK : NOT_SUPPORTED;
        fields[i].type = 1;
        fields[i].value = fields[i].status ? 999 : 25000;
        if (fields[i].id == (KIND(d) == 2 ? 31 : 230)) /* pages that wait to be retired, or the recovery action */
            fields[i].status = OK, fields[i].value = raised(d, KIND(d) == 2 ? "pending" : "recovery_action", 0);
        if (fields[i].id == 165 && raised(d, "asleep", 0)) fields[i].status = OK, fields[i].value = 2;
        if (raised(d, "blackwell", 0)) { /* successful recoveries, failed ones, and both */
            unsigned good = raised(d, "nvlink_retrains", 0), bad = raised(d, "nvlink_recoveries", 0);
            if (fields[i].id < 213 || fields[i].id > 215) continue;
            fields[i].status = OK, fields[i].type = 3;
            fields[i].value = fields[i].scope != 1 ? 0 : (fields[i].id != 214) * good + (fields[i].id != 213) * bad;
        } else if (KIND(d) == 0 && fields[i].id >= 161 && fields[i].id <= 163) {
            fields[i].status = OK, fields[i].type = 3;
            fields[i].value = fields[i].scope == 1 ? raised(d, NVLINK_COUNTERS[fields[i].id - 161], 0) : 1ULL << 33;
        }
    }
    return OK;
}
#ifdef SOUND_CARDS
int nvmlDeviceGetNvLinkState(Device d, unsigned link, unsigned *out) {
    ALIVE;
    *out = link >= raised(d, "nvlinks_down", 0);
    return link < 18 ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetNvLinkRemoteDeviceType(Device d, unsigned link, unsigned *out) { *out = OR("far_end", 2); return OK; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device d, unsigned link, Pci *out) {
    out->domain = -1, out->bus = out->device = 0xff;
    return OK;
}
#else
int nvmlDeviceGetNvLinkState(Device d, unsigned link, unsigned *out) {
    if (N(d) > 1 || link > 3) return NOT_SUPPORTED;
    *out = link < 2 && !(link == 0 && raised(d, "nvlinks_down", 0));
    return OK;
}
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Device d, unsigned link, Pci *out) { out->bus = 0x11 - N(d); return OK; }
int nvmlDeviceGetTopologyCommonAncestor(Device d, Device other, unsigned *out) {
    if (N(d) == 3 || N(other) == 3) return LOST;
    *out = 50;
    return OK;
}
#endif
