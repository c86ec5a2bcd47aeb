// NIXL's back-end interface, and the plug-in's entry points.
#include "request.hpp"

#include <backend/backend_plugin.h>

#include <climits>
#include <cstring>
#include <utility>

namespace byway_nixl
{

namespace
{

// For the notifications that a program sends just before it ends.
constexpr std::chrono::seconds LINGER{5};

struct Metadata : nixlBackendMD {
    explicit Metadata(std::shared_ptr<Memory> memory)
        : nixlBackendMD(memory->agent != nullptr), memory(std::move(memory))
    {
    }

    const std::shared_ptr<Memory> memory;
};

const std::shared_ptr<Memory> &memory_of(const nixlBackendMD *metadata)
{
    return static_cast<const Metadata *>(metadata)->memory;
}

template <typename T> std::string to_blob(const T &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof value};
}

template <typename T> T from_blob(const std::string &blob, const std::string &remote)
{
    T value;
    if (blob.size() != sizeof value)
        throw std::runtime_error("the metadata of '" + remote + "' is not this release's");
    std::memcpy(&value, blob.data(), sizeof value);
    return value;
}

// No failure is NIXL_ERR_REMOTE_DISCONNECT. NIXL would forget the agent, although the next request
// may connect again, and leave the program's prepared lists pointing at freed metadata.
template <typename Call> nixl_status_t reporting(Call call)
{
    try {
        call();
        return NIXL_SUCCESS;
    } catch (const std::exception &error) {
        report(error.what());
        return NIXL_ERR_BACKEND;
    }
}

nixl_mem_list_t memory_kinds()
{
    return {DRAM_SEG, VRAM_SEG};
}

class Engine : public nixlBackendEngine
{
  public:
    explicit Engine(const nixlBackendInitParams *parameters)
        : nixlBackendEngine(parameters), host_(agent_for(BYWAY_GPU_NONE))
    {
        for (const auto &[name, value] : getCustomParams())
            report("the parameter '" + name + "' is ignored: Byway has its own settings");
        remotes_[localAgent].host = host_->address;
    }

    ~Engine() override
    {
        while (!remotes_.empty())
            Engine::disconnect(remotes_.begin()->first);
        auto deadline = std::chrono::steady_clock::now() + LINGER;
        for (const auto &[gpu, each] : agents_) {
            Agent &agent = *each;
            std::unique_lock lock(agent.mutex);
            agent.thread_ended.wait_until(lock, deadline, [&] { return !agent.threads; });
        }
    }

    bool supportsRemote() const override
    {
        return true;
    }

    bool supportsLocal() const override
    {
        return true;
    }

    bool supportsNotif() const override
    {
        return true;
    }

    nixl_mem_list_t getSupportedMems() const override
    {
        return memory_kinds();
    }

    nixl_status_t registerMem(const nixlBlobDesc &range, const nixl_mem_t &kind,
                              nixlBackendMD *&metadata) override
    {
        return reporting([&] {
            if (kind != DRAM_SEG && kind != VRAM_SEG)
                throw std::runtime_error("only DRAM and VRAM can be registered");
            int gpu = kind == DRAM_SEG ? BYWAY_GPU_NONE
                                       : static_cast<int>(std::min<uint64_t>(range.devId, INT_MAX));
            metadata =
                new Metadata(std::make_shared<Memory>(agent_for(gpu), range.addr, range.len));
        });
    }

    nixl_status_t deregisterMem(nixlBackendMD *metadata) override
    {
        memory_of(metadata)->withdraw();
        return unloadMD(metadata);
    }

    nixl_status_t getPublicData(const nixlBackendMD *metadata, std::string &blob) const override
    {
        return reporting([&] { blob = to_blob(memory_of(metadata)->published); });
    }

    nixl_status_t loadLocalMD(nixlBackendMD *own, nixlBackendMD *&metadata) override
    {
        return reporting([&] { metadata = new Metadata(memory_of(own)); });
    }

    nixl_status_t loadRemoteMD(const nixlBlobDesc &range, const nixl_mem_t &,
                               const std::string &remote, nixlBackendMD *&metadata) override
    {
        return reporting([&] {
            auto published = from_blob<PublicData>(range.metaInfo, remote);
            metadata = new Metadata(std::make_shared<Memory>(range.addr, published));
        });
    }

    nixl_status_t unloadMD(nixlBackendMD *metadata) override
    {
        delete metadata;
        return NIXL_SUCCESS;
    }

    nixl_status_t getConnInfo(std::string &blob) const override
    {
        return reporting([&] { blob = to_blob(host_->address); });
    }

    nixl_status_t loadRemoteConnInfo(const std::string &remote, const std::string &blob) override
    {
        return reporting([&] {
            auto address = from_blob<byway_address>(blob, remote);
            std::lock_guard lock(mutex_);
            remotes_[remote].host = address;
        });
    }

    // Only a request tells which of the two agents' GPUs must connect.
    nixl_status_t connect(const std::string &) override
    {
        return NIXL_SUCCESS;
    }

    nixl_status_t disconnect(const std::string &remote) override
    {
        std::unique_lock lock(mutex_);
        auto removed = remotes_.extract(remote);
        lock.unlock();
        if (removed)
            for (const auto &[ends, connection] : removed.mapped().connections)
                connection->close();
        return NIXL_SUCCESS;
    }

    nixl_status_t prepXfer(const nixl_xfer_op_t &operation, const nixl_meta_dlist_t &local,
                           const nixl_meta_dlist_t &target, const std::string &remote,
                           nixlBackendReqH *&handle, const nixl_opt_b_args_t *) const override
    {
        return reporting([&] {
            auto request = std::make_unique<Request>(operation == NIXL_WRITE, notifier_for(remote));
            std::shared_ptr<Connection> connection;
            std::pair<Memory *, Memory *> last;
            for (int i = 0; i < local.descCount(); i++) {
                if (!local[i].len)
                    continue;
                const std::shared_ptr<Memory> &here = memory_of(local[i].metadataP);
                const std::shared_ptr<Memory> &there = memory_of(target[i].metadataP);
                if (std::pair now(here.get(), there.get()); std::exchange(last, now) != now)
                    connection = connection_for(remote, here->agent, &there->published.owner);
                Transfer &transfer = request->transfer_on(connection);
                transfer.local.add(here, local[i].addr, local[i].len);
                transfer.remote.add(there, target[i].addr, target[i].len);
            }
            handle = request.release();
        });
    }

    // The lists' metadata may have been unloaded by now, so they are not read again.
    nixl_status_t postXfer(const nixl_xfer_op_t &, const nixl_meta_dlist_t &,
                           const nixl_meta_dlist_t &, const std::string &, nixlBackendReqH *&handle,
                           const nixl_opt_b_args_t *options) const override
    {
        bool notifies = options && options->hasNotif;
        return static_cast<Request *>(handle)->post(notifies ? std::optional(options->notifMsg)
                                                             : std::nullopt);
    }

    nixl_status_t checkXfer(nixlBackendReqH *handle) const override
    {
        return static_cast<Request *>(handle)->test();
    }

    nixl_status_t releaseReqH(nixlBackendReqH *handle) const override
    {
        delete handle;
        return NIXL_SUCCESS;
    }

    nixl_status_t genNotif(const std::string &remote, const std::string &message) const override
    {
        return reporting([&] {
            if (message.size() > BYWAY_NOTIFICATION_MAX) // which the caller would not hear of later
                throw std::runtime_error("a notification to '" + remote + "' has more than " +
                                         std::to_string(BYWAY_NOTIFICATION_MAX) + " bytes");
            notifier_for(remote)->notify(message);
        });
    }

    nixl_status_t getNotifs(notif_list_t &list) override
    {
        return reporting([&] {
            std::lock_guard lock(mutex_);
            for (const auto &[gpu, agent] : agents_)
                for (;;) {
                    byway_notification *next = nullptr;
                    check(byway_notification_take(agent->handle, 0, &next));
                    if (!next)
                        break;
                    list.emplace_back(
                        next->sender,
                        std::string(static_cast<const char *>(next->data), next->bytes));
                    byway_notification_free(next);
                }
        });
    }

  private:
    struct Remote {
        byway_address host;
        // By the agent here and the address there.
        std::map<std::pair<Agent *, std::string>, std::shared_ptr<Connection>> connections;
    };

    std::shared_ptr<Agent> agent_for(int gpu)
    {
        std::lock_guard lock(mutex_);
        if (!agents_.contains(gpu))
            agents_.emplace(gpu, std::make_shared<Agent>(localAgent, gpu));
        return agents_[gpu];
    }

    // Without an address, it leads to the remote agent for host memory.
    std::shared_ptr<Connection> connection_for(const std::string &name,
                                               const std::shared_ptr<Agent> &agent,
                                               const byway_address *address) const
    {
        std::lock_guard lock(mutex_);
        auto remote = remotes_.find(name);
        if (remote == remotes_.end())
            throw std::runtime_error("the metadata of '" + name +
                                     "' had no connection information");
        address = address ? address : &remote->second.host;
        auto &connections = remote->second.connections;
        std::pair ends(agent.get(), to_blob(*address));
        if (!connections.contains(ends))
            connections.emplace(ends, std::make_shared<Connection>(agent, *address, name));
        return connections[ends];
    }

    std::shared_ptr<Connection> notifier_for(const std::string &name) const
    {
        return connection_for(name, host_, nullptr);
    }

    // vLLM loads metadata on one thread while another posts, and has NIXL lock nothing.
    mutable std::mutex mutex_;
    std::map<int, std::shared_ptr<Agent>> agents_; // by GPU
    mutable std::map<std::string, Remote> remotes_;
    const std::shared_ptr<Agent> host_;
};

} // namespace

} // namespace byway_nixl

nixlBackendPlugin *nixl_plugin_init()
{
    using namespace byway_nixl;
    static nixlBackendPlugin plugin{
        .api_version = NIXL_PLUGIN_API_VERSION,
        .create_engine =
            [](const nixlBackendInitParams *parameters) {
                nixlBackendEngine *engine = nullptr;
                reporting([&] { engine = new Engine(parameters); });
                return engine;
            },
        .destroy_engine = [](nixlBackendEngine *engine) { delete engine; },
        .get_plugin_name = [] { return "BYWAY"; },
        .get_plugin_version = byway_version,
        .get_backend_options = [] { return nixl_b_params_t(); },
        .get_backend_mems = memory_kinds,
    };
    return &plugin;
}

void nixl_plugin_fini()
{
}
