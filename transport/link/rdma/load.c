/* libibverbs is loaded at run time: it must be the system's, to match the system's providers, and
 * many containers have none. The inline functions of verbs.h call its exports by name, so each is
 * defined here, hidden, and forwards. A program's own definition wins, as it would over a shared
 * library's. Once loaded, it is never unloaded. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "device/library.h"
#include "transport/link/rdma/rdma.h"

#define LIBRARY "libibverbs.so.1"

#undef ibv_query_port
#undef ibv_reg_mr

/* The symbol's version, its result, name, parameters and arguments. */
// clang-format off
#define FUNCTIONS(X) \
    X("1.0", struct ibv_comp_channel *, ibv_create_comp_channel, (struct ibv_context *context), (context)) \
    X("1.0", int, ibv_destroy_comp_channel, (struct ibv_comp_channel *channel), (channel)) \
    X("1.1", void, ibv_ack_async_event, (struct ibv_async_event *event), (event)) \
    X("1.1", void, ibv_ack_cq_events, (struct ibv_cq *cq, unsigned nevents), (cq, nevents)) \
    X("1.1", struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *context), (context)) \
    X("1.1", int, ibv_close_device, (struct ibv_context *context), (context)) \
    X("1.1", struct ibv_cq *, ibv_create_cq, (struct ibv_context *context, int cqe, void *cq_context, \
      struct ibv_comp_channel *channel, int comp_vector), (context, cqe, cq_context, channel, comp_vector)) \
    X("1.1", struct ibv_qp *, ibv_create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr), \
      (pd, qp_init_attr)) \
    X("1.1", int, ibv_dealloc_pd, (struct ibv_pd *pd), (pd)) \
    X("1.1", int, ibv_dereg_mr, (struct ibv_mr *mr), (mr)) \
    X("1.1", int, ibv_destroy_cq, (struct ibv_cq *cq), (cq)) \
    X("1.1", int, ibv_destroy_qp, (struct ibv_qp *qp), (qp)) \
    X("1.1", const char *, ibv_event_type_str, (enum ibv_event_type event), (event)) \
    X("1.1", int, ibv_fork_init, (void), ()) \
    X("1.1", void, ibv_free_device_list, (struct ibv_device **list), (list)) \
    X("1.1", int, ibv_get_async_event, (struct ibv_context *context, struct ibv_async_event *event), \
      (context, event)) \
    X("1.1", int, ibv_get_cq_event, (struct ibv_comp_channel *channel, struct ibv_cq **cq, \
      void **cq_context), (channel, cq, cq_context)) \
    X("1.1", struct ibv_device **, ibv_get_device_list, (int *num_devices), (num_devices)) \
    X("1.1", int, ibv_modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask), \
      (qp, attr, attr_mask)) \
    X("1.1", struct ibv_context *, ibv_open_device, (struct ibv_device *device), (device)) \
    X("1.1", int, ibv_query_device, (struct ibv_context *context, struct ibv_device_attr *device_attr), \
      (context, device_attr)) \
    X("1.1", int, ibv_query_port, (struct ibv_context *context, uint8_t port_num, \
      struct _compat_ibv_port_attr *port_attr), (context, port_num, port_attr)) \
    X("1.1", struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *pd, void *addr, size_t length, int access), \
      (pd, addr, length, access)) \
    X("1.1", const char *, ibv_wc_status_str, (enum ibv_wc_status status), (status)) \
    X("1.8", struct ibv_mr *, ibv_reg_mr_iova2, (struct ibv_pd *pd, void *addr, size_t length, \
      uint64_t iova, unsigned access), (pd, addr, length, iova, access)) \
    X("1.11", int, _ibv_query_gid_ex, (struct ibv_context *context, uint32_t port_num, \
      uint32_t gid_index, struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size), \
      (context, port_num, gid_index, entry, flags, entry_size)) \
    X("1.12", struct ibv_mr *, ibv_reg_dmabuf_mr, (struct ibv_pd *pd, uint64_t offset, size_t length, \
      uint64_t iova, int fd, int access), (pd, offset, length, iova, fd, access)) \
    X("1.13", enum ibv_fork_status, ibv_is_fork_initialized, (void), ())
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and lists
#define FORWARD(version, result, name, parameters, arguments)          \
    static result(*real_##name) parameters;                            \
    __attribute__((weak, visibility("hidden"))) result name parameters \
    {                                                                  \
        return real_##name arguments;                                  \
    }
FUNCTIONS(FORWARD)
// NOLINTEND(bugprone-macro-parentheses)

static byway_status load(void)
{
#define ENTRY(version, result, name, ...) {#name, "IBVERBS_" version, (void **)&real_##name},
    static const struct {
        const char *name, *version;
        void **function;
    } entries[] = {FUNCTIONS(ENTRY)};
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return bw_fail(BYWAY_ERR_NO_DEVICE,
                       "libibverbs does not load; install it and ibverbs-providers (%s)",
                       dlerror());
    for (size_t i = 0; i < BW_COUNT(entries); i++)
        if (!(*entries[i].function = dlvsym(library, entries[i].name, entries[i].version)))
            return bw_fail(BYWAY_ERR_NO_DEVICE, LIBRARY " lacks %s; install rdma-core 35 or later",
                           entries[i].name);
    return BYWAY_OK;
}

byway_status bw_verbs_load(void)
{
    static struct bw_loader loader = {.load = load, .once = PTHREAD_ONCE_INIT};
    return bw_library_load(&loader);
}
