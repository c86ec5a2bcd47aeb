/* Made-up clusters for the tests of the prediction. */
#ifndef BW_TESTS_PREDICT_CLUSTER_H
#define BW_TESTS_PREDICT_CLUSTER_H

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/job.h"
#include "tools/predict/predict.h"

struct made_cluster {
    struct bw_host host;
    struct bw_cluster cluster;
};

/* Each GPU shares a PCIe switch with its own NIC, and all are on an NVSwitch. */
static inline void cluster_make(struct made_cluster *made, int hosts, int gpus, int nic_mbit)
{
    char path[32];
    int fd = memfd_create("host", 0);
    dprintf(fd, "<system version=\"1\"><cpu numaid=\"0\">");
    for (int gpu = 0; gpu < gpus; gpu++)
        dprintf(fd,
                "<pci busid=\"0000:1%x:00.0\" class=\"0x060400\">"
                "<pci busid=\"0000:2%x:00.0\" class=\"0x030200\"><gpu dev=\"%d\" sm=\"90\">"
                "<nvlink target=\"0000:f0:00.0\" count=\"18\" tclass=\"0x068000\"/></gpu></pci>"
                "<pci busid=\"0000:3%x:00.0\" class=\"0x020700\">"
                "<nic><net name=\"mlx5_%d\" port=\"1\" speed=\"%d\"/></nic></pci></pci>",
                gpu, gpu, gpu, gpu, gpu, nic_mbit);
    dprintf(fd, "</cpu></system>");
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    struct bw_survey survey;
    made->host = (struct bw_host){.on_device = true};
    if (bw_survey_open(path, NULL, &survey) != BYWAY_OK ||
        bw_host_build(&made->host, &survey, hosts > 1) != BYWAY_OK ||
        bw_cluster_build(&made->cluster, &made->host, hosts) != BYWAY_OK)
        fail_msg("%s", byway_last_error());
    bw_survey_clear(&survey);
    close(fd);
}

static inline void cluster_free(struct made_cluster *made)
{
    bw_cluster_free(&made->cluster);
    bw_host_free(&made->host);
}

static inline struct bw_prediction predict(const struct made_cluster *made,
                                           struct bw_predicted_call call, uint64_t effort)
{
    struct bw_prediction prediction;
    if (bw_predict(&made->cluster, call, effort, &prediction) != BYWAY_OK)
        fail_msg("%s", byway_last_error());
    return prediction;
}

#endif
