#include "enclave_check.h"
#include "threads_t.h"
#include <condition_variable>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <thread>
#include <vector>

namespace {

std::atomic<int> constructed, destroyed, initialised;

struct PerThread {
    int value = 0;
    PerThread() { constructed++; }
    ~PerThread() { destroyed++; }
};
thread_local PerThread mine;

int slow_initialiser()
{
    for (int i = 0; i < 20; i++)
        host_yield();
    return ++initialised;
}

std::once_flag once;
std::atomic<int> attempts;

// The first attempt throws, which must let exactly one more thread try.
void call_once_throwing_first()
{
    try {
        std::call_once(once, [] {
            host_yield();
            if (attempts++ == 0)
                throw 1;
        });
    } catch (int) {
    }
}

void shared_state()
{
    std::recursive_mutex recursive;
    std::shared_mutex shared;
    int total = 0;
    auto pointer = std::make_shared<int>();
    std::vector<std::thread> threads;
    for (int id = 1; id <= 4; id++) {
        threads.emplace_back([&, id] {
            static int value = slow_initialiser();
            call_once_throwing_first();
            mine.value = id;
            for (int i = 0; i < 50; i++) {
                std::scoped_lock locks(recursive, shared);
                std::lock_guard<std::recursive_mutex> again(recursive);
                auto copy = pointer;
                try {
                    throw id;
                } catch (int) {
                    total = (host_yield(), total + 1);
                    try {
                        throw;
                    } catch (int caught) {
                        CHECK(caught == id);
                    }
                }
            }
            CHECK(value == 1 && mine.value == id);
        });
    }
    for (auto &thread : threads)
        thread.join();
    CHECK(total == 200 && attempts == 2 && pointer.use_count() == 1);
    CHECK(constructed == 4 && destroyed == 4);
}

void hand_over()
{
    CHECK(std::async(std::launch::async, [] { return 6 * 7; }).get() == 42);
    CHECK_THROWS(int, std::async(std::launch::async, [] { throw 1; }).get());

    static std::mutex mutex;
    static std::condition_variable changed;
    static std::thread::id seen;
    std::unique_lock<std::mutex> lock(mutex);
    std::thread thread([] {
        std::unique_lock<std::mutex> own(mutex);
        seen = std::this_thread::get_id();
        std::notify_all_at_thread_exit(changed, std::move(own));
    });
    const auto id = thread.get_id();
    changed.wait(lock, [] { return seen != std::thread::id(); });
    thread.join();
    CHECK(seen == id && id != std::this_thread::get_id());

    std::promise<int> promise;
    auto future = promise.get_future();
    std::thread([own = std::move(promise)]() mutable { own.set_value_at_thread_exit(5); }).detach();
    CHECK(future.get() == 5);
}

} // namespace

void test_standard_threads()
{
    shared_state();
    hand_over();
}
