#include "connector.hpp"

#include "meeting.hpp"
#include "poll.hpp"
#include "status.hpp"

#include <ATen/ops/full.h>

#include <numeric>

namespace byway_torch
{

namespace
{

at::Tensor new_id(bool creates)
{
    at::Tensor id = at::full({sizeof(byway_id)}, 0, at::kByte);
    if (creates)
        check(byway_id_create(static_cast<byway_id *>(id.mutable_data_ptr())));
    return id;
}

const byway_id &id_of(const at::Tensor &tensor)
{
    return *static_cast<const byway_id *>(tensor.const_data_ptr());
}

// The thread is left behind if the CPU's group fails, since that names a dead rank at once, and the
// meeting would wait out its deadline.
template <typename Make> std::future<Group> on_a_thread(Make make)
{
    std::packaged_task<Group()> task(std::move(make));
    std::future<Group> group = task.get_future();
    std::thread(std::move(task)).detach();
    return group;
}

bool is_ready(const std::future<Group> &group)
{
    return group.valid() && group.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

} // namespace

Connector::Connector(std::shared_ptr<Channel> host, Members members, at::Device device, Route route)
    : host_(std::move(host)), members_(std::move(members)), device_(device),
      route_(std::move(route))
{
}

void Connector::ask(int peer)
{
    Request &request = requests_[peer];
    request.asks_all = at::full({1}, asks_all_, at::kBool);
    Plan plan(members_.rank, members_.size());
    plan.send(request.asks_all.clone(), peer, CONNECT_TAG);
    plan.receive(request.asks_all, peer, CONNECT_TAG);
    request.arrival = host_->post(std::move(plan), BATCH_LANE, false);
}

// The first of the ranks sends the id to the others, which are all in this call by now.
std::future<Group> Connector::start_group(const std::vector<int> &ranks) const
{
    bool leads = ranks.front() == members_.rank;
    at::Tensor id = new_id(leads);
    Plan plan(members_.rank, members_.size());
    if (!leads)
        plan.receive(id, ranks.front(), ID_TAG);
    for (size_t i = 1; leads && i < ranks.size(); i++)
        plan.send(id, ranks[i], ID_TAG);
    return on_a_thread([id, passing = host_->post(std::move(plan), BATCH_LANE, false),
                        members = members_.some(ranks), device = device_] {
        passing->wait();
        if (std::exception_ptr error = passing->error())
            std::rethrow_exception(error);
        return create_group(id_of(id), members, device);
    });
}

// Whether every request has been dealt with. It throws if the CPU's group has failed.
bool Connector::serve()
{
    while (std::optional<int> peer = host_->probe(CONNECT_TAG))
        ask(*peer);
    bool is_over = true;
    for (auto each = requests_.begin(); each != requests_.end();) {
        auto &[peer, request] = *each;
        if (is_ready(request.group)) {
            route_.pairs[peer] = request.group.get();
            each = requests_.erase(each);
            continue;
        }
        bool has_arrived = request.arrival->test();
        host_->report(*request.arrival);
        asks_all_ &= !has_arrived || *request.asks_all.const_data_ptr<bool>();
        if (has_arrived && !asks_all_ && !request.group.valid()) {
            std::set<int> pair{members_.rank, peer};
            request.group = start_group({pair.begin(), pair.end()});
        }
        is_over &= has_arrived;
        ++each;
    }
    return asks_all_ ? is_over : requests_.empty();
}

Route Connector::finish(c10::function_ref<void()> connect)
{
    try {
        connect();
    } catch (const std::exception &error) {
        host_->fail_group(text_of(error));
        throw;
    }
    return std::move(route_);
}

Route Connector::join_all()
{
    return finish([&] {
        at::Tensor id = new_id(members_.rank == 0);
        Plan plan(members_.rank, members_.size());
        plan.join_gpus();
        plan.broadcast(id, 0);
        std::shared_ptr<Operation> arrival = host_->post(std::move(plan), COLLECTIVE_LANE, false);
        poll_until([&] { return serve() && arrival->test(); });
        host_->report(*arrival);
        await_whole(on_a_thread([id, members = members_, device = device_] {
            return create_group(id_of(id), members, device);
        }));
    });
}

void Connector::await_whole(std::future<Group> whole)
{
    poll_until([&] {
        if (!is_ready(whole))
            check(byway_group_status(host_->group().get()));
        return is_ready(whole);
    });
    route_.group = whole.get();
}

Route Connector::pair_with(const std::set<int> &peers)
{
    return finish([&] {
        size_t others = peers.size() - peers.count(members_.rank);
        asks_all_ = others + 1 == members_.labels.size();
        for (int peer : peers)
            ask(peer);
        poll_until([&] { return serve(); });
        if (!asks_all_)
            return;
        std::vector<int> ranks(members_.size());
        std::iota(ranks.begin(), ranks.end(), 0);
        await_whole(start_group(ranks));
    });
}

} // namespace byway_torch
